"""Any result as a dataset, and any dataset in the few types that files hold."""

import abc
import dataclasses
from contextlib import suppress
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

from jaxreplica.numerics.status import flag_attributes
from jaxreplica.storage.header import HEADER, package_version, restored


class AbstractStorable(abc.ABC):
    """A result that says itself how it becomes a dataset."""

    @abc.abstractmethod
    def to_dataset(self) -> xr.Dataset:
        """What is written, and what `load` gives back."""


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
        data = _tabulated(result)
    elif records:
        data = xr.concat(map(_tabulated, records), "entry", data_vars="all")
    else:
        data = xr.Dataset(coords={"entry": np.arange(0)})
    if "status" in data:
        data["status"].attrs = flag_attributes(data["status"].dtype)
    return data.assign_attrs(jaxreplica_version=package_version())


def _is_record(result: Any) -> bool:
    """Whether this is the outcome of a solve or an event, and not, say, a model."""
    return dataclasses.is_dataclass(result) and (hasattr(result, "status") or hasattr(result, "alpha"))


def _tabulated(record: Any) -> xr.Dataset:
    """A variable for each array in the record's fields, over the points that its status covers."""
    rank = np.ndim(getattr(record, "status", 0))
    dims = ["index"] if rank == 1 else [f"index_{axis}" for axis in range(rank)]
    fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    variables = {}
    for field, tree in fields.items():
        for path, leaf in jax.tree.leaves_with_path(tree):
            name = "_".join(filter(None, [field, jax.tree_util.keystr(path, simple=True, separator="_")]))
            own = [f"{name}_axis_{axis}" for axis in range(np.ndim(leaf) - rank)]
            variables[name] = ([*dims, *own], np.asarray(leaf))
    return xr.Dataset(variables)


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


def is_text(variable: xr.Variable) -> bool:
    """Whether a variable of plain types holds text, and nothing else."""
    return variable.dtype.kind == "U" or (variable.dtype.kind == "O" and not pd.isna(variable.values).any())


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
