"""Means over realizations."""

import numpy as np
import xarray as xr

from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.simulation.measuring import OBSERVABLES


def average(data: xr.Dataset, field: str = "generalization_error") -> xr.Dataset:
    """A field's `mean` over the converged realizations, its `standard_error`, and their `count`.

    `complete` says whether every realization converged. Where it is false the mean is biased, since the runs that
    fail are not typical ones.

    Args:
        data: A result of `simulate`.
        field: The observable.
    """
    if not isinstance(data, xr.Dataset) or "realization" not in data.dims or "converged" not in data:
        raise ValueError("this is not a result of simulate: it has no dimension 'realization'")
    if field not in data.data_vars:
        raise unknown_name("field", field, OBSERVABLES)
    values = data[field].where(data["converged"])
    count = values.count("realization")
    mean = values.sum("realization") / count.where(count > 0)
    variance = ((values - mean) ** 2).sum("realization") / (count - 1).where(count > 1)
    complete = data["converged"].all("realization")
    fields = {"mean": mean, "standard_error": np.sqrt(variance / count), "count": count, "complete": complete}
    return xr.Dataset(fields, attrs=data.attrs)
