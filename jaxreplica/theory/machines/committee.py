"""The posterior of a fully connected committee without noise (Schwarze 1993; Aubin et al. 2018).

The K × K overlap matrix has the eigenvalue q∥ on (1, …, 1) and q⊥ across it. With s(q) = ½ ln(1 − q) + q/2,

φ = extr [ s(q∥) + (K − 1) s(q⊥) + α Σ_y E_m Z ln Z ],      m ~ Gaussian(0, q),

and by Price's theorem q_e/(1 − q_e) = α Σ_y E_m (e·∇Z)²/Z along each eigenvector e. The model has no parameter, and an
average is dear. So its two curves, on which α is explicit, are solved once and kept as Chebyshev series.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike
from numpy.polynomial import chebyshev

from jaxreplica.models.machines import Machine, MachineRule
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.gauss_rules import gauss_legendre
from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.special import chebyshev_series
from jaxreplica.saddle.linear import Vector
from jaxreplica.saddle.solution import Observables
from jaxreplica.saddle.theory import AbstractCoordinates, AbstractTheory

_LEAST_CHANCE = 1e-13  # Plackett's term cancels the others in the tails
_NO_OVERLAP = 1e-24
_STRETCH = 0.9


class Size(NamedTuple):
    """The terms of a series, and the nodes for each gap between two fields and along (1, …, 1)."""

    terms: int
    gap: int
    line: int


SIZES = {2: Size(48, 48, 32), 3: Size(28, 20, 32)}


def _averages(machine: Machine, size: Size, overlaps: Array, spreads: Array) -> Array:
    """ln α by the equations for q∥ and q⊥, E Σ Z ln Z, and the errors of Bayes and of Gibbs. Each pair is (∥, ⊥).

    The means are put in order. The label changes where the middle one, or the lesser of two, passes 0, so that one
    and the gaps are the variables. A wide gap changes only the measure, and reversing all signs halves the rest.
    """
    units, others = machine.units, machine.units - 1
    variance, own = ((pair[0] + others * pair[1]) / units for pair in (spreads, overlaps))
    width, correlation = jnp.sqrt(variance), (spreads[0] - spreads[1]) / (units * variance)
    high, widest = jnp.minimum(8.0 * width, 8.0 * jnp.sqrt(own)), 10 * jnp.sqrt(overlaps[1])
    wide = jnp.minimum((16 if units == 2 else 11) * width, widest)
    gaps, gap_weights = (
        part.ravel() for part in gauss_legendre(size.gap, jnp.array([0, wide]), jnp.array([wide, widest]))
    )

    def indices(count: int) -> np.ndarray:
        return np.array(list(itertools.product(range(count), repeat=others)))

    def offsets(chosen: np.ndarray) -> Array:
        return jnp.hstack([jnp.zeros((len(chosen), 1)), gaps[chosen] * np.array([1.0, -1.0][:others])])

    def chances(place: Array, offset: Array) -> Array:
        return machine.chances((place + offset) / width, correlation)

    def along_line(offset: Array) -> tuple[Array, Array, Array]:
        def towards_tie(_: Array, place: Array) -> Array:
            lead, slope = with_slope(lambda place: -jnp.diff(chances(place, offset))[0])(place)
            return place - jnp.clip(lead / slope, -width / 2, width / 2)

        def densities(place: Array) -> Array:
            z, slopes = chances(place, offset), jax.jacfwd(chances, 1)(place, offset)
            kept, mean = jnp.where(z > _LEAST_CHANCE, z, jnp.inf), jnp.mean(slopes, axis=1)
            forces = units * mean**2, jnp.sum((slopes - mean[:, None]) ** 2, axis=1) / others
            entropy = jnp.sum(jnp.where(z > _LEAST_CHANCE, z * jnp.log(z), 0.0))
            return jnp.stack([*(jnp.sum(force / kept) for force in forces), entropy, 1 - jnp.max(z), z @ (1 - z)])

        # The likeliest label changes at the tie. For three units it is the edge of the half-space, too.
        tie = jnp.minimum(lax.fori_loop(0, 8, towards_tie, jnp.zeros(())), high)
        edges = jnp.array([jnp.maximum(-offset[1] / 2, -high), tie, high][units - 2 :])
        places, weights = (part.ravel() for part in gauss_legendre(size.line, edges[:-1], edges[1:]))
        return places, weights, jax.vmap(densities)(places)

    places, weights, values = jax.vmap(along_line)(offsets(indices(size.gap + 1)))
    chosen = indices(2 * size.gap)
    line, offset = np.ravel_multi_index(np.minimum(chosen, size.gap).T, [size.gap + 1] * others), offsets(chosen)
    exponent = (places[line] + offset.mean(axis=1)[:, None]) ** 2 / overlaps[0] + offset.var(axis=1)[
        :, None
    ] / overlaps[1]
    measure = weights[line] * jnp.prod(gap_weights[chosen], axis=1)[:, None] * jnp.exp(-units * exponent / 2)
    measure *= 2 * math.factorial(units) / jnp.sqrt((2 * jnp.pi) ** units * overlaps[0] * overlaps[1] ** others)
    totals = jnp.einsum("ij,ijk->k", measure, values[line])
    return jnp.concatenate([jnp.log(overlaps / spreads / totals[:2]), totals[2:]])


class Curves(NamedTuple):
    """Series with a column for each quantity. Both are stretched where they meet, as 1 − q∥ is small there.

    Attributes:
        specialised: In ln(1 − 0.9σ), for σ = √(1 − q⊥): ln ασ, ln((1 − q∥)/σ²), and the last three averages over σ.
        unspecialised: In √depth, for the depth −ln(1 − q∥): ln(α/depth), and those averages.
        deepest: The depth at which q⊥ = 0 loses its stability.
    """

    specialised: np.ndarray
    unspecialised: np.ndarray
    deepest: float


def _at_root(function: Callable[[float], np.ndarray], guess: float) -> tuple[float, np.ndarray]:
    """Where a vector's first two entries agree, and the vector there. The last secant step needs no evaluation."""
    known = [(place, function(place)) for place in (guess, guess + 1e-5)]
    for _ in range(20):
        (first, before), (second, after) = known[-2:]
        share = (before[1] - before[0]) / (before[1] - before[0] - after[1] + after[0])
        root = first + share * (second - first)
        if abs((root - first) * (root - second)) < 1e-10:
            return root, before + share * (after - before)
        known.append((root, function(root)))
    raise ArithmeticError("the committee's equation for q∥ has no root")


@functools.cache
def curves(units: int, size: Size) -> Curves:
    """Solve both, from σ = 1 downwards."""
    program = jax.jit(functools.partial(_averages, Machine("committee", units), size)).lower(*np.ones((2, 2))).compile()

    def averages(*pairs: list[float]) -> np.ndarray:
        with jax.ensure_compile_time_eval():
            return np.asarray(program(*np.array(pairs)))

    def specialised(sigma: float, ratio: float) -> np.ndarray:
        spread = math.exp(ratio) * sigma**2
        return averages([1 - spread, 1 - sigma**2], [spread, sigma**2])

    nodes, rows = chebyshev.chebpts1(size.terms)[::-1], []
    for count, sigma in enumerate(-np.expm1((1 + nodes) / 2 * math.log1p(-_STRETCH)) / _STRETCH):
        known = [row[1] for row in rows[-6:]]
        guess = np.polyfit(nodes[:count][-6:] - nodes[count], known, len(known) - 1)[-1] if count else 2.3 - 1.8 * units
        ratio, found = _at_root(functools.partial(specialised, sigma), guess)
        rows.append([found[0] + math.log(sigma), ratio, *found[2:] / sigma])
    first = chebyshev.chebfit(nodes, rows, size.terms - 1)
    deepest, rows = -float(first[:, 1].sum()), []
    for depth in deepest * ((1 + nodes) / 2) ** 2:
        found = averages([-math.expm1(-depth), _NO_OVERLAP], [math.exp(-depth), 1.0])
        rows.append([found[0] - math.log(depth), *found[2:]])
    return Curves(first, chebyshev.chebfit(nodes, rows, size.terms - 1), deepest)


class State(NamedTuple):
    """A point of a curve: ln α, the pairs (∥, ⊥) of q and of 1 − q, and the last three averages."""

    log_alpha: Array
    overlaps: Array
    spreads: Array
    averages: Array


def _continued(function: Callable[[Array], Array], place: Array, end: Array) -> Array:
    """The function at a place. Where that is past the `end` of its range, its tangent there stands for it."""
    value, slope = with_slope(function)(end)
    return value + slope * (place - end)


class _Curve(AbstractCoordinates):
    """−ln σ for the specialised states, and ½ ln(depth/deepest) for the others. A curve ends at 0."""

    units: int = eqx.field(static=True)
    specialised: bool = eqx.field(static=True)

    def order(self, point: Vector, quadrature: Quadrature) -> State:
        series, place = curves(self.units, SIZES[self.units]), point[0]
        if self.specialised:

            def stretched(place: Array) -> Array:
                share = jnp.log1p(-_STRETCH * jnp.exp(-place)) / math.log1p(-_STRETCH)
                return chebyshev_series(series.specialised, 2 * share - 1)

            row = _continued(stretched, place, jnp.where(place < 0, 0.0, place))
            logs = jnp.stack([row[1], 0.0]) - 2 * place
            return State(row[0] + place, -jnp.expm1(logs), jnp.exp(logs), row[2:] * jnp.exp(-place))
        end = jnp.where(place > 0, 0.0, place)
        row = _continued(lambda place: chebyshev_series(series.unspecialised, 2 * jnp.exp(place) - 1), place, end)
        logs = jnp.stack([-series.deepest * jnp.exp(2 * end), 0.0])
        return State(row[0] + math.log(series.deepest) + 2 * place, 0.0 - jnp.expm1(logs), jnp.exp(logs), row[1:])

    def named(self, order: State) -> dict[str, Array]:
        along, across = order.overlaps
        return {
            "teacher_overlaps": (along - across) / self.units + across * np.eye(self.units),
            "specialisation": across,
        }


class Posterior(AbstractTheory):
    """The states in which each unit has chosen one of the teacher's, if `specialised`, or else those with q⊥ = 0."""

    rule: MachineRule
    alpha: Array
    specialised: bool = eqx.field(static=True)

    @property
    def coordinates(self) -> _Curve:
        return _Curve(self.rule.machine.units, self.specialised)

    @property
    def phase(self) -> str:
        return "ordinary" if self.specialised else "unspecialised"

    @property
    def _log_alpha(self) -> Array:
        return jnp.log(self.alpha + 1e-200)

    def start(self, quadrature: Quadrature) -> Vector:
        """A specialised state is approached from above, as an unstable one may lie below it."""
        return (jnp.log1p(self.alpha) if self.specialised else jnp.minimum(self._log_alpha / 2, 0.0))[None]

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        return (self._log_alpha - self.coordinates.order(point, quadrature).log_alpha)[None]

    def scored(self, order: State, quadrature: Quadrature) -> tuple[Observables, Array]:
        units, (energetic, bayes, gibbs) = self.rule.machine.units, order.averages
        counts = np.array([1.0, units - 1.0])
        value = counts @ (jnp.log(order.spreads) + order.overlaps) / 2 + self.alpha * energetic
        own, error = (
            jnp.where(self.alpha > 0, counts @ order.overlaps / units, 0.0),
            bayes if self.rule.bayes else gibbs,
        )
        fields = Observables(generalization_error=error, prediction_error=error, self_overlap=own, teacher_overlap=own)
        if self.rule.bayes:
            return fields._replace(teacher_overlap=jnp.sqrt(own)), value
        thermal = {"free_entropy": value, "entropy": value, "information_gain": -energetic}
        return fields._replace(training_error=0.0, energy=0.0, **thermal), value

    def observables(self, order: State, quadrature: Quadrature) -> Observables:
        return self.scored(order, quadrature)[0]

    def is_least(self, order: State, quadrature: Quadrature) -> ArrayLike:
        """Whether the root lies on the curve, and not on the tangent past its end."""
        if self.specialised:
            return order.overlaps[1] >= 0
        return order.log_alpha <= self.coordinates.order(jnp.zeros(1), quadrature).log_alpha + 1e-9

    def melting(self, point: np.ndarray) -> float:
        return float(point[0] if self.specialised else -point[0])
