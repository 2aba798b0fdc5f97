"""`entropy_profile`: the free entropy of the students at each overlap with the teacher."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, ArrayLike
from scipy.optimize import minimize_scalar

from jaxreplica._backend.compiling import bind
from jaxreplica.models import PARAMETERS, Model
from jaxreplica.models.model import located
from jaxreplica.numerics import Quadrature
from jaxreplica.phases.equations import FINENESS, at_alpha
from jaxreplica.phases.landscape import LEAST_ALPHA, check_model, regimes_at
from jaxreplica.phases.segments import root_between
from jaxreplica.results import make_dataset
from jaxreplica.saddle.theory import AbstractTheory, Section

_EDGE = 1e-9  # the least distance of R from the end of its range
_SCANNED = 90


def _at_overlap(theory: AbstractTheory, overlap: Array, inner: Array) -> Array:
    return jnp.array(theory.at_overlap(overlap, inner, Quadrature(jnp.float64(FINENESS))))


def _least(at: Callable[[float], np.ndarray], span: tuple[float, float]) -> np.ndarray:
    """φ, q and the error at the least φ, among the bottoms of a scan's dips. φ is −∞ if it still falls as q → 1."""
    scan = np.linspace(*span, _SCANNED)
    values = np.nan_to_num([at(inner)[0] for inner in scan], nan=math.inf)
    if values.argmin() == _SCANNED - 1:
        return np.array([-math.inf, 1.0, at(span[0])[2]])
    dips = np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:]))
    narrow = functools.partial(minimize_scalar, lambda x: at(x)[0], method="bounded", options={"xatol": 1e-7})
    places = [scan[values.argmin()], *(narrow(bounds=scan[dip : dip + 3 : 2]).x for dip in dips)]  # pyright: ignore[reportAttributeAccessIssue]
    return min(map(at, places), key=lambda found: found[0])


def _profile(program: Callable[..., Array], section: Section, overlap: float, symmetric: bool) -> np.ndarray:
    def at(inner: float) -> np.ndarray:
        return np.asarray(program(np.float64(overlap), np.float64(inner)))

    if section.span is None:
        return at(0.0)
    return (
        at(root_between(lambda inner: at(inner)[1] - overlap, *section.span)) if symmetric else _least(at, section.span)
    )


def entropy_profile(
    model: Model, alpha: float, overlaps: ArrayLike | list[float], *, symmetric: bool = False
) -> xr.Dataset:
    """The free entropy φ(R) at one α, least in q at each R. At T = 0 it is the entropy of the version space.

    Its local maxima are the stable states. It is replica symmetric, so for Ising weights it may be negative.

    Args:
        model: With a cost or the annealed rule.
        alpha: Examples per weight.
        overlaps: Values of R, strictly between −1 and 1. For an Ising student of a spherical teacher, ±√(2/π).
        symmetric: Sets q = R instead, as equations (69) and (172) do, for R > 0. The peaks are then states only if the
            students' weight is the teacher's likelihood, as in Gibbs learning at T = 0 without noise.

    Returns:
        `free_entropy`, `self_overlap` and `generalization_error` over `teacher_overlap`. Where no student fits the
        examples, the first two are −∞ and 1.

    Raises:
        ValueError: If a number is out of range, or the rule's student is unique and so has no entropy.
    """
    check_model(model)
    if (load := PARAMETERS["alpha"].convert(alpha)).ndim:
        raise ValueError(f"alpha must be one number, got shape {load.shape}")
    # A version space applies only below its capacity, but its profile is defined at any α.
    theories = regimes_at(located(model), LEAST_ALPHA, with_theories=True).applying
    if not (found := [(theory, section) for theory in theories if (section := theory.section()) is not None]):
        raise ValueError(
            f"the students of the rule {type(model.rule).__name__} fill no volume here: use a rule with a cost and a "
            "fixed norm, spherical or Ising, and give it a temperature; or use branches"
        )
    (theory, section), values = found[0], np.atleast_1d(overlaps)
    end = section.farthest
    if values.dtype.kind not in "fiu" or values.ndim > 1 or not values.size or not np.all(np.abs(values) < end - _EDGE):
        raise ValueError(f"overlaps must be a flat list of numbers strictly within ±{end:.6g}, got {overlaps!r:.60}")
    if symmetric and values.min() < _EDGE:
        raise ValueError(f"q = R needs overlaps of at least {_EDGE:g}, got {values.min():g}")
    if symmetric and section.span is None:
        raise ValueError("the annealed theory has no q to set equal to R: leave out symmetric")
    program, values = bind(_at_overlap, at_alpha(theory, load)), values.astype(float)
    columns = np.transpose([_profile(program, section, overlap, symmetric) for overlap in values])
    fields: dict[str, np.ndarray] = dict(
        zip(("free_entropy", "self_overlap", "generalization_error"), columns, strict=True)
    )
    return make_dataset(
        fields, {"teacher_overlap": values.size}, coords={"teacher_overlap": values, "alpha": float(load)}
    )
