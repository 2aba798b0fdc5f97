"""`sweep`: from keywords to a dataset."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from jaxreplica.models import PARAMETERS, Model
from jaxreplica.models.parameters import require_double_precision
from jaxreplica.solver import Status
from jaxreplica.storage import package_version
from jaxreplica.sweeps.executor import FIELDS, solve_grid
from jaxreplica.sweeps.families import make_family
from jaxreplica.sweeps.grid import make_grid
from jaxreplica.sweeps.options import SweepOptions

_DEFAULTS = SweepOptions()


def sweep(what: str | Model | Callable[..., Model], /, *, options: SweepOptions = _DEFAULTS, **axes: Any) -> xr.Dataset:
    """Solve a model at every point of a grid.

    The first sweep of a kind of model compiles it. New values and new grid sizes do not. The results are NumPy
    arrays: for gradients, use `solve`.

    Args:
        what: A preset's name; a model, whose only axis is `alpha`; or a function from keywords to a model. The
            function is given tracers, and is given `alpha` only if it has an argument of that name.
        options: Every setting that is not an axis.
        **axes: `alpha` and the parameters. A list or 1-D array is a dimension, a scalar is a scalar coordinate,
            and `DataArray`s broadcast by the names of their dimensions.

    Returns:
        A dataset with each field of a `Solution`, over the dimensions in the order given. A point that failed
        has NaN observables and says why in `status`.

    Raises:
        ValueError: A name is unknown, a value is out of range, or the results cannot fit in memory.
    """
    require_double_precision()
    if not isinstance(options, SweepOptions):
        raise TypeError(f"options is {options!r}, but must be a jaxreplica.SweepOptions")
    if isinstance(what, str | Model):
        for setting in dataclasses.fields(options):
            if setting.name in axes:
                raise ValueError(f"{setting.name} is not an axis; pass options=SweepOptions({setting.name}=...)")
    grid = make_grid(axes)
    if "alpha" not in grid.numbers:
        raise ValueError("a sweep needs numbers for alpha, the examples per weight, such as alpha=[0.5, 1, 2]")
    if taken := [name for name in (*grid.sizes, *grid.coordinates) if name in FIELDS]:
        raise ValueError(f"{taken[0]} is a field of the solution, so it cannot name an axis; rename the axis")
    PARAMETERS["alpha"].check(grid.numbers["alpha"].values)
    family = make_family(what, grid)

    results = solve_grid(family, grid, options)

    shape = tuple(grid.sizes.values())
    fields = {name: xr.Variable(tuple(grid.sizes), values.reshape(shape)) for name, values in results.items()}
    fields["status"].attrs = {
        "flag_values": np.array(list(Status), dtype=fields["status"].dtype),
        "flag_meanings": " ".join(status.name.lower() for status in Status),
    }
    attributes = {
        **family.attributes,
        **({} if options.label is None else {"label": options.label}),
        "branch": options.branch,
        "solver": json.dumps(dataclasses.asdict(options.solver)),
        "jaxreplica_version": package_version(),
    }
    return xr.Dataset(fields, coords=grid.coordinates, attrs=attributes)
