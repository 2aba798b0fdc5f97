"""`entropy_profile`: the free entropy of the students at each overlap with the teacher."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, ArrayLike

from jaxreplica.models import PARAMETERS, FreeWeights, Ising, Model
from jaxreplica.models.outputs import wedge_of
from jaxreplica.models.rules import Annealed
from jaxreplica.numerics import Quadrature
from jaxreplica.phases import programs
from jaxreplica.phases.gathering import check_survey, ensemble_of
from jaxreplica.phases.landscape import check_model
from jaxreplica.phases.limits import loss_of, temperature_of
from jaxreplica.phases.minima import SCAN, lowest
from jaxreplica.phases.pieces import root_between
from jaxreplica.results import make_dataset
from jaxreplica.theory.annealed import AnnealedTheory
from jaxreplica.theory.base import Observables
from jaxreplica.theory.entropic import entropy_at_overlap, has_ising_teacher
from jaxreplica.theory.errors import at_angle
from jaxreplica.theory.replica_symmetric import AbstractSymmetric

Profile = Callable[[float], tuple[float, float]]
"""From R to φ and q."""

_EDGE = 1e-9  # the least distance of R from the end of its range
_FAR = 20.0  # a coordinate at which R is nearer to that end


def _observer(theory: AnnealedTheory | AbstractSymmetric) -> Callable[..., Any]:
    observe = programs.bind(programs.observe, theory)
    return lambda *point: Observables(*np.asarray(observe(np.array(point), np.float64(theory.alpha))).tolist())


def _shell_overlap(model: Model, coordinate: Array) -> Array:
    return entropy_at_overlap(model.teacher, model.weights, coordinate, Quadrature(jnp.float64(programs.FINENESS)))[0]


def _error(parts: tuple[Any, Array | None], overlap: Array) -> Any:
    sine, quadrature = jnp.sqrt((1 - overlap) * (1 + overlap)), Quadrature(jnp.float64(programs.FINENESS))
    return at_angle(parts[0], overlap, sine, quadrature, parts[1]).generalization_error


def _annealed(model: Model, theory: AnnealedTheory) -> Profile:
    observe, overlap_at = _observer(theory), programs.bind(_shell_overlap, model)

    def profile(overlap: float) -> tuple[float, float]:
        coordinate = root_between(lambda z: float(overlap_at(np.float64(z))) - overlap, -_FAR, _FAR)
        return observe(coordinate).free_entropy, math.nan

    return profile


def _least(function: Callable[[np.ndarray], np.ndarray], scans: np.ndarray) -> tuple[float, float]:
    """The minimum over scans that follow one another. It is −∞ if the function still falls as q → 1."""
    values = np.concatenate([function(scan) for scan in scans])
    least, place = lowest(function, scans.ravel(), values)
    return (-math.inf, math.inf) if place == scans[-1, -1] else (least, place)


def _explicit(theory: AbstractSymmetric, symmetric: bool) -> Profile:
    scan = programs.bind(programs.scan_self_overlap, theory)
    scans = np.linspace(-25, 20, 3 * SCAN.size).reshape(3, -1)

    def profile(overlap: float) -> tuple[float, float]:
        room = (1 - overlap) * (1 + overlap)
        at = functools.partial(scan, np.float64(overlap), np.float64(room), np.float64(theory.alpha))
        if symmetric:  # then (q − R²)/(1 − q) = R
            return float(at(np.full(SCAN.size, math.log(overlap)))[0]), overlap
        least, odds = _least(lambda odds: np.asarray(at(odds)), scans)
        return least, overlap**2 + room / (1 + math.exp(-odds))

    return profile


def _ising(theory: AbstractSymmetric, symmetric: bool) -> Profile:
    observe = _observer(theory)
    overlap_at = functools.partial(
        programs.ising_overlap, binary_teacher=has_ising_teacher(theory.teacher, theory.weights)
    )
    scans = np.linspace(-12, 8, 2 * SCAN.size).reshape(2, -1)

    def profile(overlap: float) -> tuple[float, float]:
        def fields(noise: float) -> Any:
            """At this ln √q̂, with the R̂ that gives the overlap."""
            signal = root_between(lambda z: np.asarray(overlap_at(np.array([noise, z])))[0] - overlap, -40, 40)
            return observe(noise, signal)

        def value(noise: float) -> float:
            found = fields(noise)
            return found.entropy if math.isnan(found.free_entropy) else found.free_entropy

        if symmetric:
            return value(root_between(lambda noise: fields(noise).self_overlap - overlap, -20, 4)), overlap
        least, noise = _least(np.vectorize(value), scans)
        return least, fields(noise).self_overlap if math.isfinite(noise) else 1.0

    return profile


def _profile(model: Model, alpha: Any, symmetric: bool) -> Profile:
    if isinstance(model.rule, Annealed):
        if symmetric:
            raise ValueError("the annealed theory has no q to set equal to R: leave out symmetric")
        return _annealed(model, AnnealedTheory(model.teacher, model.weights, model.rule, alpha))
    loss: Any = loss_of(model)
    check_survey(model, loss)
    theory = None if loss is None else ensemble_of(model, loss, alpha)
    if loss is None or theory is None or (temperature_of(model) == 0 and not loss.least().low < loss.least().high):
        advice = "use a rule with a cost" if loss is None else "give it a temperature"
        raise ValueError(f"the students of the rule {type(model.rule).__name__} fill no volume here: {advice}")
    return (_ising if isinstance(model.weights, Ising) else _explicit)(theory, symmetric)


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
    if isinstance(model.weights, FreeWeights):
        raise ValueError("an entropy profile needs a fixed norm, spherical or Ising: for free weights, use branches")
    if (load := PARAMETERS["alpha"].convert(alpha)).ndim:
        raise ValueError(f"alpha must be one number, got shape {load.shape}")
    mixed = isinstance(model.weights, Ising) and not has_ising_teacher(model.teacher, model.weights)
    end, values = math.sqrt(2 / math.pi) if mixed else 1.0, np.atleast_1d(overlaps)
    if values.dtype.kind not in "fiu" or values.ndim > 1 or not values.size or not np.all(np.abs(values) < end - _EDGE):
        raise ValueError(f"overlaps must be a flat list of numbers strictly within ±{end:.6g}, got {overlaps!r:.60}")
    if symmetric and values.min() < _EDGE:
        raise ValueError(f"q = R needs overlaps of at least {_EDGE:g}, got {values.min():g}")
    free_entropy, self_overlap = np.transpose(
        list(map(_profile(model, load, symmetric), values.astype(float).tolist()))
    )
    error_at = programs.bind(_error, (model.teacher, wedge_of(model.rule)))
    errors = [float(error_at(overlap)) for overlap in values.astype(float)]
    fields = {"free_entropy": free_entropy, "self_overlap": self_overlap, "generalization_error": errors}
    coords = {"teacher_overlap": values.astype(float), "alpha": float(load)}
    return make_dataset(fields, {"teacher_overlap": values.size}, coords=coords)
