"""The refusals that every entry point shares."""

import difflib
from collections.abc import Iterable

import jax
import numpy as np


def require_double_precision() -> None:
    """Raise if 64-bit floats were turned off after import."""
    if jax.dtypes.canonicalize_dtype(np.float64) != np.float64:
        raise RuntimeError("jaxreplica needs 64-bit floats: call jax.config.update('jax_enable_x64', True)")


def unknown_name(kind: str, name: object, known: Iterable[str]) -> ValueError:
    """The error for a misspelt name, with the nearest known ones."""
    known = list(known)
    if nearest := difflib.get_close_matches(str(name), known, n=3):
        return ValueError(f"unknown {kind} {name!r}: did you mean {' or '.join(nearest)}?")
    return ValueError(f"unknown {kind} {name!r}: choose from {', '.join(known)}")
