"""Any result as a dataset, in the few types that files hold. Its points are numbered in C order."""

import abc
import dataclasses
import itertools
import json
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

from jaxreplica.numerics.status import flag_attributes
from jaxreplica.results.labels import labels_of
from jaxreplica.results.metadata import HEADER, package_version, restored
from jaxreplica.saddle.newton import Solver
from jaxreplica.saddle.solution import OWN_DIMS

Shape = tuple[int, ...]


class AbstractStorable(abc.ABC):
    """A result that says itself how it becomes a dataset."""

    @abc.abstractmethod
    def to_dataset(self) -> xr.Dataset:
        """What is written, and what `load` gives back."""


def make_dataset(
    fields: Mapping[str, Any],
    sizes: Mapping[Any, int],
    *,
    coords: Mapping[Any, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
    solver: Solver | None = None,
    own_dims: Mapping[str, Sequence[str]] | None = None,
) -> xr.Dataset:
    """The dataset of a result, with our version, long names, units and the meanings of `status`. No array is copied.

    Args:
        fields: Each variable, with the points along its first axis, in the C order of `sizes`. Further axes are
            dimensions of its own. If one of those is empty, the variable is left out.
        sizes: The dimensions of the points, with their lengths.
        coords: As for xarray.
        attrs: What else the result says of itself.
        solver: The settings to record.
        own_dims: Names for the own dimensions of some variables. A solution's have theirs, and any others are
            `<variable>_axis_<n>`.
    """
    variables, own_dims = {}, OWN_DIMS | dict(own_dims or {})
    for name, values in fields.items():
        own = (values := np.asarray(values)).shape[1:]
        if len(dims := own_dims.get(name, ())) != len(own):
            dims = [f"{name}_axis_{axis}" for axis in range(len(own))]
        if taken := set(dims) & set(sizes):
            raise ValueError(f"{taken.pop()} is a dimension of {name}, so it cannot name an axis; rename the axis")
        if all(own):
            flags = flag_attributes(values.dtype) if name == "status" else None
            variables[name] = ((*sizes, *dims), values.reshape((*sizes.values(), *own)), flags)
    settings = {} if solver is None else {"solver": json.dumps(dataclasses.asdict(solver))}
    data = xr.Dataset(variables, coords, {**(attrs or {}), **settings, "jaxreplica_version": package_version()})
    if "negative_modes" not in fields:  # a user's free energy gives its names meanings of its own
        for name, variable in data.variables.items():
            variable.attrs = labels_of(str(name)) | variable.attrs
    return data


def named_arrays(record: Any) -> dict[str, Any]:
    """The arrays in a record, such as a `Solution`, under the names that they have in a dataset.

    A leaf of a nested field is named by the field and its keys. Named order parameters go by their keys alone.
    """
    arrays = {}
    for field in dataclasses.fields(record):
        if not field.metadata.get("static"):
            for path, leaf in jax.tree.leaves_with_path(getattr(record, field.name)):
                keys = jax.tree_util.keystr(path, simple=True, separator="_")
                bare = field.name == "order_parameters" and keys[:1].isalpha()
                if (name := keys if bare else f"{field.name}_{keys}".rstrip("_")) in arrays:
                    raise ValueError(f"{name!r} would name two things in the dataset; rename the order parameter")
                arrays[name] = leaf
    return arrays


def as_dataset(result: Any) -> xr.Dataset:
    """A dataset, an array of one, a search's result, a record such as a `Solution`, or a list of records."""
    if isinstance(result, AbstractStorable):
        return result.to_dataset()
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name="values" if result.name is None else None)
    if isinstance(result, xr.Dataset):
        with suppress(ValueError):
            if HEADER in result.attrs:  # one of our files, as xarray opened it
                return restored(result)
        return result
    records = result if isinstance(result, list | tuple) else [result]
    if not all(map(_is_record, records)):
        raise TypeError(f"the first argument must be a dataset or a result of jaxreplica, but is {result!r:.60}")
    if records is not result:
        return _tabulated(result)
    if not records:
        return make_dataset({}, {}, coords={"entry": np.arange(0)})
    return xr.concat(map(_tabulated, records), "entry", data_vars="all")


def _is_record(result: Any) -> bool:
    """Whether this is the outcome of a solve or an event, and not, say, a model."""
    return dataclasses.is_dataclass(result) and (hasattr(result, "status") or hasattr(result, "alpha"))


def _tabulated(record: Any) -> xr.Dataset:
    """A variable for each array in the record's fields, over the points that its status covers."""
    shape = np.shape(getattr(record, "status", 0))
    dims = ["index"] if len(shape) == 1 else [f"index_{axis}" for axis in range(len(shape))]
    fields = {
        name: np.asarray(leaf).reshape(math.prod(shape), *np.shape(leaf)[len(shape) :])
        for name, leaf in named_arrays(record).items()
    }
    return make_dataset(fields, dict(zip(dims, shape, strict=True)))


def with_plain_types(data: xr.Dataset) -> xr.Dataset:
    """The dataset with NumPy's numbers and Python's text in the place of the types that pandas and joins bring in.

    Raises:
        ValueError: It holds something that no file can.
    """
    for name in (*data.dims, *data.variables):
        if not isinstance(name, str):
            raise ValueError(f"a name in a file must be text, but one is {name!r}; rename it")
    for name, index in data.indexes.items():
        if isinstance(index, pd.MultiIndex):
            raise ValueError(f"{name} is stacked, which no file can hold; use unstack() or reset_index({name!r}) first")
    changed = {
        name: xr.Variable(variable.dims, _plain_values(str(name), variable), variable.attrs)
        for name, variable in data.variables.items()
        if not isinstance(variable.dtype, np.dtype) or variable.dtype.kind in "OT"
    }
    axes = {name: changed.get(name, data.variables[name]) for name in data.coords}
    return xr.Dataset({name: changed.get(name, data.variables[name]) for name in data.data_vars}, axes, data.attrs)


def _plain_values(name: str, variable: xr.Variable) -> np.ndarray:
    """Numbers, or else objects that are text, or NaN where it is missing."""
    values = np.asarray(variable.values).astype(object)
    missing = np.asarray(pd.isna(values))
    present = values[~missing]
    values[missing] = np.nan
    if all(isinstance(item, str) for item in present):
        return values
    numeric = all(isinstance(item, int | float | np.number | np.bool_) for item in present)
    if numeric and (numbers := np.array(values.tolist())).dtype.kind != "O":
        return numbers
    raise ValueError(
        f"{name} must hold either numbers or text, but has {sorted({type(item).__name__ for item in present})}; "
        "convert it with astype(str), or drop it"
    )


def boxes(shape: Shape, start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """The few boxes that hold the points from `start` to `stop`, in order."""
    if not shape:
        yield ()
        return
    row = math.prod(shape[1:])
    while start < stop:
        first, offset = divmod(start, row)
        whole = 0 if offset else (stop - start) // row
        end = min(stop, (first + max(whole, 1)) * row)
        for inner in boxes(shape[1:], offset, min(row, end - first * row)):
            yield (slice(first, first + max(whole, 1)), *inner)
        start = end


def runs(start: int, stop: int, most: int = 2**22) -> Iterator[tuple[int, int]]:
    """Where each run of at most so many points starts and stops. By default a run of floats has 32 MB."""
    return itertools.pairwise([*range(start, stop, most), stop])


def flat_values(variable: xr.Variable, sizes: Mapping[Hashable, int], start: int, stop: int) -> np.ndarray:
    """A variable at a run of the points of a grid. Of one that lies in a store, only that much is read."""
    parts = []
    for box in boxes(tuple(sizes.values()), start, stop):
        cuts = dict(zip(sizes, box, strict=True))
        part = variable.isel(cuts, missing_dims="ignore").compute()
        parts.append(part.set_dims({dim: cut.stop - cut.start for dim, cut in cuts.items()}).values.ravel())
    return np.concatenate(parts)
