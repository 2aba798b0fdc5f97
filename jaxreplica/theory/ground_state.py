"""The ground state, where the student is unique (q → 1 with x = β(1 − q) finite):

−e = extr_{x,R} [ (1 − R²)/2x − α Σ_y ∫Dt Z*(y; Rt, 1 − R²) M(y, t) ],
M(h) = min_Δ [ V(Δ) + (Δ − h)²/2x ].

Its limit x → ∞ is the capacity under constraints low ≤ Δ ≤ high on every example:

α_c = max_R (1 − R²) / Σ_y ∫Dt Z*(y; Rt, 1 − R²) (distance of yt from the interval)².
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica.models.outputs import misses, wedge_of
from jaxreplica.models.rules import AbstractLoss
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Features, Quadrature
from jaxreplica.numerics.price import average_gradient, differential, with_slope
from jaxreplica.numerics.proximal import ProximalMap
from jaxreplica.numerics.quadrature import panel_average
from jaxreplica.numerics.search import root_with_findings
from jaxreplica.saddle.linear import Vector
from jaxreplica.saddle.solution import Observables
from jaxreplica.saddle.theory import AbstractFreeEnergy, AbstractKnownState, Chart, score_of
from jaxreplica.theory.coordinates import (
    AbstractPlanar,
    Conjugates,
    Gradient,
    angle,
    centred_axis,
    gradients_at,
    reach_of_overlap,
    spread_of_overlaps,
)
from jaxreplica.theory.errors import at_angle


class Unique(NamedTuple):
    """R and x of a unique student. Energies are in units of 1/x at this point, so x itself may be huge or infinite.

    Attributes:
        cosine: R.
        sine: √(1 − R²).
        proximal: The loss's map at this x.
        log_step: ln x.
        change: While a term is differentiated, the infinitesimal share that is taken from x, as by a rise of q, and
            the amount that is added to R.
    """

    cosine: Array
    sine: Array
    proximal: ProximalMap
    log_step: ArrayLike = math.inf
    change: tuple[ArrayLike, ArrayLike] | None = None

    def features(self, teacher: AbstractTeacher) -> Features:
        return teacher.aligned_features(self.sine**2).scaled(self.cosine).join(self.proximal.features)


def _entropic(order: Unique, quadrature: Quadrature) -> Array:
    """(1 − R²)/2x."""
    taken, added = order.change or (0.0, 0.0)
    return (order.sine**2 - added * (2 * order.cosine + added)) / (2 * (1 - taken))


def envelope_average(teacher: AbstractTeacher, order: Unique, quadrature: Quadrature) -> Array:
    """Σ_y ∫Dt Z* M. In its derivatives the minimiser's own change drops out, and V(Δ) with it."""

    def weight(u: Array) -> Array:
        return teacher.aligned(u, order.sine**2)

    def density(t: Array) -> Array:
        stability, cost = order.proximal.minimise(t)
        return weight(order.cosine * t) * (jnp.exp(order.log_step) * cost + (stability - t) ** 2 / 2)

    def gradient(t: Array) -> tuple[Array, ...]:
        stability, _ = order.proximal.minimise(t)
        return average_gradient(weight, lambda h, x: (stability - h) ** 2 / (2 * x), order.cosine * t, t, jnp.ones(()))

    if order.change is None:
        return panel_average(density, features=order.features(teacher), quadrature=quadrature)
    slopes = panel_average(gradient, features=order.features(teacher), quadrature=quadrature)
    return differential(slopes, (jnp.negative(order.change[0]), order.change[1]))


def conjugates(
    teacher: AbstractTeacher, order: Unique, alpha: Array | float, quadrature: Quadrature
) -> tuple[Conjugates, Conjugates]:
    """Those of the two terms of −e, entropic and energetic, for a map that need not be a loss's."""
    terms = _entropic, lambda order, quadrature: -alpha * envelope_average(teacher, order, quadrature)
    entropic, energetic = gradients_at(terms, order, quadrature)
    return Conjugates.of(entropic, -1.0), Conjugates.of(energetic)


def unique_student(
    teacher: AbstractTeacher, order: Unique, alpha: Array, quadrature: Quadrature, wedge: Array | None = None
) -> Observables:
    """The fields of the student whose stabilities are the proximal map's values."""
    cosine, sine, proximal, *_ = order

    def densities(t: Array) -> tuple[Array, ...]:
        (stability, cost), (response, _) = with_slope(proximal.minimise)(t)
        weight = teacher.aligned(cosine * t, sine**2)
        return weight * cost, jnp.where(misses(stability, wedge), weight, 0.0), weight * (response - 1) ** 2

    features = order.features(teacher).join(Features(breaks=[proximal.zero]))
    energy, error, stiffness = panel_average(densities, features=features, quadrature=quadrature)
    return at_angle(teacher, cosine, sine, quadrature, wedge)._replace(
        training_error=error,
        self_overlap=1.0,
        energy=alpha * energy,
        replicon=jnp.where(proximal.jumps, -jnp.inf, 1 - alpha * stiffness),
    )


def hebbian_start(teacher: AbstractTeacher, alpha: Array) -> Array:
    """atanh R of Hebb's student, a start for every other."""
    weight, signal = with_slope(lambda u: teacher.aligned(u, jnp.float64(1.0)))(jnp.zeros(1))
    return jnp.arcsinh(jnp.sqrt(alpha / weight) * signal)[0]


class ByStiffness(AbstractPlanar):
    """atanh R, and a coordinate that is close to −ln x but stays small where ln x grows as 1/√α.

    In this order Newton's method settles x at each R, and so descends the energy e(R) within one basin.
    """

    loss: AbstractLoss

    def order(self, point: Vector, quadrature: Quadrature) -> Unique:
        log_step = -4 * jnp.sinh(point[1] / 4)
        return Unique(*angle(point[0]), self.loss.proximal(log_step), log_step)

    def balance(self, point: Vector, entropic: Gradient, energetic: Gradient) -> Vector:
        forces, held = Conjugates.of(energetic), Conjugates.of(entropic, -1.0)
        for_step, for_overlap = forces.coordinates() - held.coordinates()
        if self.loss.may_have_walls:
            # Conjugates over 1 − R² give this equation the same scale at every R.
            scaled = Conjugates(forces.mutual / held.mutual, forces.teacher / jnp.sqrt(held.mutual))
            for_overlap = scaled.climb(jnp.stack([0.0, point[0]]))
        return jnp.stack([for_overlap, for_step])

    def bound(self, point: Vector) -> Vector | None:
        # Where the walls alone push the student further than its R allows, x runs to 0.
        return jnp.array([40.0, 11.0]) if self.loss.may_have_walls else None

    def depth(self, point: np.ndarray) -> float:
        return min(25.0 - abs(point[0]), 60.0 - abs(point[1]))

    def chart(self, window: tuple[float, float]) -> Chart:
        reach = reach_of_overlap(window)
        return Chart((centred_axis(reach, 0.4), np.arange(-10, 10 + reach, 0.75)), 1)


class GroundState(AbstractFreeEnergy):
    """The minimum of a loss. Its two terms are those of −e, in the units of `Unique`."""

    teacher: AbstractTeacher
    loss: AbstractLoss
    alpha: Array
    guess: Vector | None = None

    @property
    def coordinates(self) -> ByStiffness:
        return ByStiffness(self.loss)

    def entropic(self, order: Unique, quadrature: Quadrature) -> Array:
        return _entropic(order, quadrature)

    def energetic(self, order: Unique, quadrature: Quadrature) -> Array:
        return -self.alpha * envelope_average(self.teacher, order, quadrature)

    def _at_overlap(self, atanh_overlap: Array) -> Array:
        # With slopes of order 1, α x² is about 1 − R².
        stiffness = 4 * jnp.arcsinh(jnp.log(self.alpha * jnp.cosh(atanh_overlap) ** 2) / 8)
        return jnp.stack([atanh_overlap, stiffness], axis=-1)

    def start(self, quadrature: Quadrature) -> Vector:
        return self._at_overlap(hebbian_start(self.teacher, self.alpha)) if self.guess is None else self.guess

    def starts(self, quadrature: Quadrature) -> Array:
        return self._at_overlap(jnp.append(hebbian_start(self.teacher, self.alpha), spread_of_overlaps(self.alpha)))

    def observables(self, order: Unique, quadrature: Quadrature) -> Observables:
        fields = unique_student(self.teacher, order, self.alpha, quadrature, wedge_of(self.loss))
        overflows = jnp.greater(order.log_step, 700)
        step = jnp.where(overflows, jnp.inf, jnp.exp(jnp.where(overflows, 0, order.log_step)))
        return fields._replace(susceptibility=step)

    def scored(self, order: Unique, quadrature: Quadrature) -> tuple[Observables, Array]:
        return (fields := self.observables(order, quadrature)), score_of(fields)


def capacity(
    teacher: AbstractTeacher,
    projection: ProximalMap,
    enough: Array,
    nodes: int,
    *,
    wanted: ArrayLike = True,
    several: bool = False,
) -> tuple[Array, Array]:
    """α_c and atanh R there, without derivatives.

    α_c may be infinite, so the search ends at any lower bound that exceeds `enough`.
    """
    quadrature = Quadrature(jnp.where(wanted, 1.5, 0.0), nodes)

    def load_and_descent(atanh_overlap: Array) -> tuple[Array, Array]:
        held, forces = conjugates(teacher, Unique(*angle(atanh_overlap), projection), 1.0, quadrature)
        load = held.mutual / forces.mutual
        descent = atanh_overlap - jnp.arcsinh(load * forces.teacher / jnp.sqrt(held.mutual))
        return load, jnp.where(load > enough, 0.0, descent)

    reach = jnp.log1p(enough)
    low, start, high = -reach - 20, reach + 1, reach + 20
    if several:
        # α_c(R) may have several maxima: search around the best of a scan.
        scan = jnp.linspace(-1, 1, 61) * (reach + 3)
        start = scan[jnp.nanargmax(jax.vmap(lambda place: load_and_descent(place)[0])(scan))]
        low, high = (
            jnp.where(start > scan[0], start - scan[1] + scan[0], low),
            jnp.where(start < scan[-1], start + scan[1] - scan[0], high),
        )

    def equation(atanh_overlap: Array) -> tuple[Array, Array, Array]:
        (load, descent), (_, steepness) = with_slope(load_and_descent)(atanh_overlap)
        return descent, steepness, load

    # The load is stationary at the root, so the last step does not change it.
    root, load = root_with_findings(equation, low, high, start, jnp.float64(jnp.inf), 1e-11, wanted)
    return jnp.where(jnp.isnan(root), jnp.nan, load), root


class Critical(AbstractKnownState):
    """The one student that is left of the version space at α = α_c."""

    teacher: AbstractTeacher
    loss: AbstractLoss
    alpha: Array
    atanh_overlap: Array

    def observables(self, order: Vector, quadrature: Quadrature) -> Observables:
        student = Unique(*angle(self.atanh_overlap), self.loss.projection())
        return unique_student(self.teacher, student, self.alpha, quadrature, wedge_of(self.loss))


class Unrelated(AbstractKnownState):
    """A student with R = 0, such as one that has seen no example. `known` holds the fields beside the errors."""

    teacher: AbstractTeacher
    known: dict[str, float]

    def observables(self, order: Vector, quadrature: Quadrature) -> Observables:
        return at_angle(self.teacher, jnp.float64(0.0), jnp.float64(1.0), quadrature)._replace(**self.known)
