"""The line that says how a sweep went."""

import numpy as np
import xarray as xr

from jaxreplica.solver import Status

_ANSWERS = (Status.CONVERGED, Status.NO_SUCH_STUDENT)


def summarize(data: xr.Dataset) -> tuple[str, bool]:
    """One line that counts failed and unstable points and gives advice, and whether any point failed."""
    codes = data["status"].values
    counts = {status: count for status in Status if (count := np.count_nonzero(codes == status))}
    failures = {status: count for status, count in counts.items() if status not in _ANSWERS}
    unstable = np.count_nonzero((codes == Status.CONVERGED) & ~data["stable"].values)

    line = f"{codes.size:,} point{'s' * (codes.size != 1)}: {sum(failures.values()):,} failed, {unstable:,} unstable."
    for status, count in counts.items():
        if status != Status.CONVERGED:
            line += f' {count:,} with status "{status.label}": {status.advice.rstrip(".")}.'
    return line, bool(failures)
