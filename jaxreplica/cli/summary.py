"""The line that says how a sweep went."""

from collections import Counter

import numpy as np
import xarray as xr

from jaxreplica.cli.solver_flags import in_flags
from jaxreplica.models import PRESETS
from jaxreplica.results import flat_values
from jaxreplica.solver import Status

_ANSWERS = (Status.CONVERGED, Status.NO_SUCH_STUDENT)
_POINTS_AT_ONCE = 2**22


def summarize(data: xr.Dataset) -> tuple[str, bool]:
    """One line that counts failed and unstable points and gives advice, and whether any point failed."""
    size, sizes = data["status"].size, data["status"].sizes
    tally, unstable = Counter(), 0
    for start in range(0, size, _POINTS_AT_ONCE):
        stop = min(start + _POINTS_AT_ONCE, size)
        codes = flat_values(data.variables["status"], sizes, start, stop)
        tally.update({status: np.count_nonzero(codes == status) for status in Status})
        if "stable" in data:
            stable = flat_values(data.variables["stable"], sizes, start, stop)
            unstable += np.count_nonzero((codes == Status.CONVERGED) & ~stable)
    counts = +tally
    failures = {status: count for status, count in counts.items() if status not in _ANSWERS}

    stability = f"{unstable:,} unstable" if "stable" in data else "stability not computed"
    line = f"{size:,} point{'s' * (size != 1)}: {sum(failures.values()):,} failed, {stability}."
    for status, count in counts.items():
        if status != Status.CONVERGED:
            line += f' {count:,} with status "{status.label}": {in_flags(status.advice).rstrip(".")}.'
    if (name := data.attrs.get("preset")) in PRESETS and PRESETS[name].real_labels:
        line += " The labels are real, so the errors are mean squares."
    return line, bool(failures)
