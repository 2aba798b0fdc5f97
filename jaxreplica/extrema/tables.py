"""Many stationary points as one labelled dataset."""

import dataclasses
import json
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import jax
import xarray as xr
from jaxtyping import PyTree

from jaxreplica.numerics.status import flag_attributes
from jaxreplica.results import package_version
from jaxreplica.saddle.extremum import Extremum
from jaxreplica.saddle.newton import Solver

_FIELDS = [field.name for field in dataclasses.fields(Extremum) if field.name != "point"]


def name_leaves(point: PyTree, taken: Iterable[Hashable]) -> list[str]:
    """The variable of each leaf: its keys joined by underscores, after "order" if the first is not a word."""
    keys = [jax.tree_util.keystr(path, simple=True, separator="_") for path, _ in jax.tree.leaves_with_path(point)]
    names = [key if key and not key[0].isdigit() else f"order_{key}".rstrip("_") for key in keys]
    axes = [
        _entry(name, axis)
        for name, leaf in zip(names, jax.tree.leaves(point), strict=True)
        for axis in range(leaf.ndim)
    ]
    every = [*names, *axes, *_FIELDS, *taken]
    if twice := [name for name in every if every.count(name) > 1]:
        raise ValueError(f"{twice[0]!r} would name two things in the dataset; rename the order parameter or the axis")
    return names


def _entry(name: str, axis: int) -> str:
    return f"{name}_axis_{axis}"


def tabulate(
    found: Extremum, names: list[str], sizes: Mapping[Hashable, int], coordinates: Mapping[Any, Any], solver: Solver
) -> xr.Dataset:
    """The dataset of points that are stacked along a first axis, in the C order of `sizes`."""
    columns = dict(zip(names, jax.tree.leaves(found.point), strict=True))
    columns |= {name: getattr(found, name) for name in _FIELDS}
    variables = {
        name: xr.Variable(
            (*sizes, *(_entry(name, axis) for axis in range(column.ndim - 1))),
            column.reshape((*sizes.values(), *column.shape[1:])),
        )
        for name, column in columns.items()
    }
    variables["status"].attrs = flag_attributes(variables["status"].dtype)
    attributes = {"solver": json.dumps(dataclasses.asdict(solver)), "jaxreplica_version": package_version()}
    return xr.Dataset(variables, coords=coordinates, attrs=attributes)
