"""A trained potential as a dataset, and back. Only numbers are stored, never code."""

import math
import os
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from jaxreplica.models import Potential
from jaxreplica.optimization.network import SoftplusNetwork
from jaxreplica.results import load, make_dataset

# Raise this when older code would rebuild another function from a new file. Every earlier version must still load.
_VERSION = 1
_NETWORK = "softplus network"
_TABLE = np.linspace(-4, 4, 401)
_PROBES = np.array([-2.3, -0.7, -0.1, 0.05, 0.3, 0.9, 2.1])


def _numbers(module: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(eqx.filter(module, eqx.is_inexact_array))
    return {jax.tree_util.keystr(path).lstrip("."): leaf for path, leaf in leaves}


def potential_dataset(potential: Potential) -> xr.Dataset:
    """V on a grid, for people, and in the attribute `potential` all that `load_potential` needs."""
    module = potential.function
    description = {
        "version": _VERSION,
        "family": _NETWORK if isinstance(module, SoftplusNetwork) else type(module).__name__,
        "numbers": {name: np.asarray(leaf).tolist() for name, leaf in _numbers(module).items()},
        "temperature": None if potential.temperature is None else float(potential.temperature),
        "kinks": np.asarray(potential.kinks).tolist(),
        "bends": potential.bends,
        "falls_for_ever": potential.falls_for_ever,
        "probes": [_PROBES.tolist(), np.asarray(potential(_PROBES)).tolist()],
    }
    return make_dataset(
        {"potential": potential(_TABLE)},
        {"stability": _TABLE.size},
        coords={"stability": _TABLE},
        attrs={"label": "optimised potential", "potential": description},
    )


def load_potential(path: str | os.PathLike[str], *, like: Any = None) -> Potential:
    """Read the potential of a saved `optimize_potential` result, as a rule for `Model(rule=...)`.

    Args:
        path: A `.nc` or `.csv` file.
        like: For your own module, an instance of the same structure. Its numbers are replaced by the file's.

    Raises:
        ValueError: The file holds no potential or is damaged, or `like` does not give the function that was saved.
        OSError: The file cannot be opened.
    """
    attributes = load(path).attrs
    try:
        if "potential" not in attributes:
            raise ValueError("it holds no potential; save the result of optimize_potential, or read this with load")
        return _rebuild(attributes["potential"], like)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot read {path}: the description of its potential is damaged") from error


def _rebuild(saved: dict[str, Any], like: Any) -> Potential:
    if saved["version"] > _VERSION:
        raise ValueError(
            f"its potential has version {saved['version']}, and this jaxreplica reads up to {_VERSION}; "
            "upgrade jaxreplica"
        )
    numbers = {name: jnp.asarray(np.array(values, np.float64)) for name, values in saved["numbers"].items()}
    if like is not None:
        module = _filled(like, numbers)
    elif saved["family"] == _NETWORK:
        module = SoftplusNetwork(**numbers)
    else:
        raise ValueError(
            f"it holds the numbers of your own module {saved['family']}, but no code; "
            "in Python, pass an instance to load_potential as like="
        )
    potential = Potential(
        module,
        temperature=saved["temperature"],
        kinks=saved["kinks"],
        minimum=math.inf if saved["falls_for_ever"] else None,
        bends=saved["bends"],
    )
    places, values = np.array(saved["probes"], np.float64)
    if not np.allclose(potential(places), values, rtol=1e-9, atol=1e-12):
        cause = "its numbers were edited" if like is None else "the code or the fixed fields of like= differ"
        raise ValueError(f"the rebuilt potential does not have the values that were saved: {cause}")
    return potential


def _filled(like: Any, numbers: dict[str, Any]) -> Any:
    if not isinstance(like, eqx.Module | jax.tree_util.Partial):
        raise ValueError(f"like must be an instance of your module, got {like!r:.60}")
    # `Potential` turns a module's Python floats into arrays, as it did for the one that was saved.
    module = (like if isinstance(like, Potential) else Potential(cast(Any, like))).function
    expected = _numbers(module)
    shapes = [{name: leaf.shape for name, leaf in tree.items()} for tree in (numbers, expected)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"its numbers have the shapes {shapes[0]}, but those of like= have {shapes[1]}")
    arrays, rest = eqx.partition(module, eqx.is_inexact_array)
    return eqx.combine(jax.tree.unflatten(jax.tree.structure(arrays), [numbers[name] for name in expected]), rest)
