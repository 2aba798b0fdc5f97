"""The rules that give one student on the sphere (lecture 3), and whether a training set can be learnt at all."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.status import Status
from jaxreplica.simulation.measurement import Measurement, Report, status_of
from jaxreplica.simulation.potentials import Shape
from jaxreplica.simulation.realizations import Realization, perpendicular, unit
from jaxreplica.simulation.resources import blas_threads_for

_MARGIN_TOLERANCE = 1e-6
_ROUNDING = 1e-9
# A margin below this share of the patterns' length is rounding error.
_RESOLUTION = 1e-10
_ROUNDED = 1e-3  # the half-width over which a corner of V is rounded
_TOLERANCE = 1e-7  # of the net force, against the size that the examples' forces would have if they did not cancel
_AT_MINIMUM = 1e-7


def hebb(realization: Realization, measure: Measurement) -> Report:
    """The sum of the patterns."""
    student = unit(realization.patterns.sum(axis=0))
    energy = -jnp.sum(realization.patterns @ student) / student.size
    return measure(realization, student) | {"self_overlap": 1.0, "energy": energy, "status": Status.CONVERGED}


def least_squares(realization: Realization, measure: Measurement) -> Report:
    """The shortest vector whose stabilities are nearest to 1: the pseudo-inverse, and adaline's fixed point."""
    weights = jnp.linalg.lstsq(realization.patterns, jnp.ones(len(realization.patterns)))[0]
    return measure(realization, unit(weights), slack=_ROUNDING) | {
        "self_overlap": 1.0,
        "achieved_margin": 1 / jnp.linalg.norm(weights),
        "energy": jnp.sum((realization.patterns @ weights - 1) ** 2) / (2 * weights.size),
        "status": Status.CONVERGED,
    }


def stable_student(realization: Realization, student: Array, measure: Measurement) -> Report:
    """The report of a student that is known to be the most stable."""
    margin = jnp.min(realization.patterns @ student)
    return measure(realization, student) | {"self_overlap": 1.0, "achieved_margin": margin, "status": Status.CONVERGED}


def adatron(realization: Realization, wanted: Array, measure: Measurement, limit: Array) -> Report:
    """Raise each stability in turn to 1, by an embedding strength x that may not fall below 0.

    The greatest margin lies between the student's own and |Σ x ξ|/Σ x, so the run ends when those two meet.
    """
    patterns = realization.patterns
    lengths = jnp.sum(patterns**2, axis=1)

    def present(weights: Array, example: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        pattern, length, strength = example
        change = jnp.maximum((1 - jnp.sum(pattern * weights)) / length, -strength)
        return weights + change * pattern, strength + change

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        weights, strengths, count, _ = state
        weights, strengths = lax.scan(present, weights, (patterns, lengths, strengths))
        ratio = jnp.min(patterns @ weights) * jnp.sum(strengths) / (weights @ weights)
        return weights, strengths, count + 1, ratio > 1 - _MARGIN_TOLERANCE

    start = (jnp.zeros_like(realization.teacher), jnp.zeros_like(lengths), jnp.asarray(0), ~wanted)
    weights, _, count, settled = lax.while_loop(lambda state: ~state[3] & (state[2] < limit), sweep, start)
    return stable_student(realization, unit(weights), measure) | {"status": status_of(settled), "iterations": count}


def perceptron_rule(
    realization: Realization, wanted: Array, margin: Array, measure: Measurement, limit: Array
) -> Report:
    """From random weights with J² = N, add a random share of ξ/√N for each example whose stability is too low."""
    patterns, (start_key, share_key) = realization.patterns, jax.random.split(realization.key)
    scale = jnp.sqrt(realization.teacher.size)

    def present(weights: Array, example: tuple[Array, Array]) -> tuple[Array, None]:
        pattern, share = example
        low = jnp.sum(pattern * weights) <= margin * jnp.linalg.norm(weights)
        return weights + jnp.where(low, share / scale, 0.0) * pattern, None

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        weights, count, _ = state
        shares = jax.random.uniform(jax.random.fold_in(share_key, count), patterns.shape[:1])
        weights, _ = lax.scan(present, weights, (patterns, shares))
        return weights, count + 1, jnp.min(patterns @ unit(weights)) > margin

    start = (scale * unit(jax.random.normal(start_key, realization.teacher.shape)), jnp.asarray(0), ~wanted)
    weights, count, settled = lax.while_loop(lambda state: ~state[2] & (state[1] < limit), sweep, start)
    return measure(realization, unit(weights)) | {"energy": 0.0, "status": status_of(settled), "iterations": count}


def most_stable(patterns: np.ndarray) -> tuple[np.ndarray, float]:
    """The unit vector with the greatest least stability, and that stability. Both are 0 if none is positive.

    That vector points at the point of the patterns' convex hull that is nearest to the origin, and no student
    exists if the hull holds the origin. Non-negative least squares finds the point in finitely many steps.
    """
    from scipy.optimize import nnls

    count, dimension = patterns.shape
    nobody, length = (np.zeros(dimension), 0.0), np.linalg.norm(patterns, axis=1).max()
    if length == 0:
        return nobody
    system = np.vstack([patterns.T / length, np.ones(count)])
    shares, distance = nnls(system, np.append(np.zeros(dimension), 1.0), maxiter=100 * (count + dimension))
    if distance < _RESOLUTION:
        return nobody
    # Summing the patterns would cancel the digits of a narrow margin. Those on the margin fix the student directly.
    support = patterns[shares > 0]
    student = np.linalg.lstsq(support, np.ones(len(support)))[0]
    if not np.all(patterns @ student > 0):
        return nobody
    student /= np.linalg.norm(student)
    return student, float(np.min(patterns @ student))


def is_separable(inputs: ArrayLike, labels: ArrayLike) -> bool:
    """Whether some perceptron without a threshold gives every input its label, with a stability above 0.

    Unlike a learning rule, the test always ends. `True` is confirmed on a student that it found. `False` means that
    a mixture of the labelled inputs, each scaled to length 1, cancels to about 1e-10.

    Args:
        inputs: One row for each example. To allow a threshold, append a column of ones.
        labels: +1 or −1 for each example.

    Raises:
        ValueError: The shapes do not match, an input is not a finite number, or a label is not ±1.
    """
    inputs, labels = np.asarray(inputs), np.asarray(labels)
    if inputs.ndim != 2 or not inputs.shape[1] or labels.shape != inputs.shape[:1]:
        raise ValueError(f"inputs must have shape (p, N) and labels (p,), got {inputs.shape} and {labels.shape}")
    if inputs.dtype.kind not in "fiub" or not np.isfinite(inputs).all():
        raise ValueError("inputs must be finite real numbers")
    if labels.dtype.kind not in "fiu" or not np.all(np.abs(labels) == 1):
        raise ValueError("labels must be +1 or -1: turn labels 0 and 1 into them with 2 * labels - 1")
    patterns = labels[:, None] * inputs.astype(np.float64)
    sizes = np.abs(patterns).max(axis=1, keepdims=True)
    if not sizes.size or not sizes.all():
        return not sizes.size
    patterns /= sizes
    with blas_threads_for(inputs.shape[1]):
        return most_stable(patterns / np.linalg.norm(patterns, axis=1, keepdims=True))[1] > 0


class _State(NamedTuple):
    student: Array
    previous: Array
    step: Array
    streak: Array  # the number of steps since the momentum was dropped
    taken: Array
    settled: Array
    flat: Array


def descend(
    realization: Realization,
    start: Array,
    potential: Callable[[Array], Array],
    shape: Shape,
    measure: Measurement,
    limit: Array,
) -> Report:
    """Nesterov's method with restarts, to a stationary point of Σ V(Δ).

    The step follows the change of the gradient, not of the energy, which is flat to rounding long before the end.
    The status is `SINGULAR` if every example comes to rest where V is least, since many students then tie.
    """
    patterns = realization.patterns
    # No gradient leads out of the patterns' span, so with p < N a start inside it could end on a saddle.
    shake = 0.01 * jnp.min(patterns @ start) if shape.walled else 0.1
    start = unit(start + shake * unit(jax.random.normal(realization.key, start.shape)))

    def gradient(student: Array) -> tuple[Array, Array, Array]:
        stabilities = patterns @ student
        if shape.cornered:
            slopes = (potential(stabilities + _ROUNDED) - potential(stabilities - _ROUNDED)) / (2 * _ROUNDED)
        else:
            values, slopes = with_slope(potential)(stabilities)
            slopes = jnp.where(jnp.isfinite(values), slopes, jnp.nan)
        flat = jnp.all((stabilities > shape.least[0] - _AT_MINIMUM) & (stabilities < shape.least[1] + _AT_MINIMUM))
        size = jnp.sqrt(student.size * jnp.sum(slopes**2))
        return perpendicular(slopes @ patterns, student), size, flat | (size == 0)

    def advance(state: _State) -> _State:
        ahead = unit(state.student + state.streak / (state.streak + 3) * (state.student - state.previous))
        before, _, _ = gradient(ahead)
        step = jnp.minimum(state.step, 0.3 / jnp.maximum(jnp.linalg.norm(before), 1e-300))
        trial = unit(ahead - step * before)
        after, size, flat = gradient(trial)
        accepted = after @ before >= 0  # false past the valley's floor, and for NaN behind a wall
        uphill = before @ (trial - state.student) > 0
        return _State(
            jnp.where(accepted, trial, state.student),
            jnp.where(accepted, state.student, state.previous),
            jnp.where(jnp.isfinite(step), step * jnp.where(accepted, 1.05, 0.5), state.step),
            jnp.where(uphill | ~jnp.isfinite(size), 0, state.streak + accepted),
            state.taken + 1,
            accepted & (jnp.linalg.norm(after) <= _TOLERANCE * size),
            accepted & flat,
        )

    zero, no = jnp.asarray(0), jnp.asarray(False)
    possible = jnp.all(jnp.isfinite(potential(patterns @ start)))
    end = lax.while_loop(
        lambda state: possible & ~state.settled & ~state.flat & (state.taken < limit),
        advance,
        _State(start, start, jnp.float64(1.0), zero, zero, no, no),
    )
    status = jnp.where(end.flat, Status.SINGULAR, status_of(end.settled))
    return measure(realization, end.student, slack=_ROUNDED * shape.holds_at_zero) | {
        "self_overlap": 1.0,
        "energy": jnp.sum(potential(patterns @ end.student)) / start.size,
        "status": jnp.where(possible, status, Status.NOT_FINITE),
        "iterations": end.taken,
    }
