"""Potentials: costs V(Δ) of an example's stability, at any temperature."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica.models.free_weights import FreeWeights
from jaxreplica.models.linear_teacher import LinearTeacher
from jaxreplica.models.parameters import PARAMETERS, number, require_double_precision
from jaxreplica.models.rules import AbstractHeatedLoss, AbstractRule, Minimum, Thermal, split_temperature
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeightSpace
from jaxreplica.numerics import Features, Quadrature, Step
from jaxreplica.numerics.bracketing import implicit_elementwise
from jaxreplica.numerics.elementwise import Elementwise, as_pytree, is_traced
from jaxreplica.numerics.ordering import sort
from jaxreplica.numerics.proximal import ProximalMap, general_proximal, local_minimisers, smooth_pieces
from jaxreplica.numerics.quadrature import REACH
from jaxreplica.numerics.smoothing import Wells, smoothing
from jaxreplica.numerics.survey import Survey, find_faults, nudge, survey


def pulls_from_zero(loss: Callable[[Array], Array]) -> Array:
    """Whether V is lower on some side of Δ = 0. If not, J = 0 is a minimum of any penalised cost."""
    cost = loss(jnp.array([0.0, -1e-7, 1e-7]))
    return (jnp.min(cost[1:]) < cost[0]) | (cost[0] == jnp.inf)


def check_free_norm(loss: Any, teacher: AbstractTeacher, weights: AbstractWeightSpace) -> None:
    """Raise ValueError unless the loss has a theory with these weights."""
    if not isinstance(weights, FreeWeights):
        return
    if loss.temperature is not None and not is_traced(loss.temperature) and loss.temperature > 0:
        raise ValueError("a ridge or lasso has a theory only at temperature 0: leave out one or the other")
    if not isinstance(teacher, LinearTeacher) and not is_traced(pulls := pulls_from_zero(loss)) and not pulls:
        raise ValueError(
            "with a free norm this loss has its minimum at J = 0, since no stability near 0 costs less than 0 does: "
            "give it a positive margin, or leave out ridge and lasso to minimise it on the sphere"
        )


class AbstractPotential(AbstractHeatedLoss):
    """A loss whose Z is the inner integral (90), taken numerically around the proximal map's minimisers."""

    @abc.abstractmethod
    def wells(self, log_step: Array) -> Wells:
        """V's smooth pieces, and the minimiser of V(Δ) + (Δ − h)²/2x in each."""

    def check(self, teacher: AbstractTeacher, weights: AbstractWeightSpace) -> None:
        check_free_norm(self, teacher, weights)

    @property
    def inverse_temperature(self) -> Array:
        return split_temperature(self.temperature)[1]

    def thermal(self, variance: Array, quadrature: Quadrature) -> Thermal:
        beta, width = self.inverse_temperature, jnp.sqrt(variance)
        log_step = jax.lax.stop_gradient(jnp.log(beta * variance))
        function, wells, proximal = Elementwise(self), self.wells(log_step), self.proximal(log_step)

        def averages(mean: Array) -> tuple[Array, Array]:
            rule = smoothing(function, wells, beta, mean, variance, quadrature, cut_at_zero=True)
            return rule.average(mean, variance, rule.cost), rule.average(mean, variance, rule.points < 0)

        # Heat blurs the ground state's features over √v, but ln Z turns faster where two far peaks trade places.
        gaps = [*proximal.gaps, *[0.0] * (len(proximal.features.breaks) - len(proximal.gaps))]
        steps = [Step(centre, jnp.hypot(size, width)) for centre, size in proximal.features.steps] + [
            Step(place, variance / jnp.maximum(gap, width))
            for place, gap in zip(proximal.features.breaks, gaps, strict=True)
        ]
        return Thermal(
            Features(steps),
            [Step(proximal.zero, width)],
            lambda mean: smoothing(function, wells, beta, mean, variance, quadrature).log_integral,
            averages,
        )


def _places(name: str, values: Any, *, finite: bool) -> Array:
    if not is_traced(values):
        array = np.asarray(values)
        if (
            array.dtype.kind not in "iuf"
            or array.ndim > 1
            or np.isnan(array).any()
            or (finite and np.isinf(array).any())
        ):
            raise ValueError(f"{name} must be {'finite ' * finite}numbers, got {values!r:.60}")
    return jnp.atleast_1d(jnp.asarray(values, jnp.float64))


class Potential(AbstractRule):
    """Any cost V(Δ) of an example's stability, as a rule. The student minimises its sum on the sphere.

    With `FreeWeights` the norm is free, and with a `LinearTeacher` the argument is the residual y − λ.

    V may have kinks, jumps and infinite walls, and need not be convex. The solver scans it on [−40, 40], takes
    global minima, and confirms each answer on a finer quadrature.

    Args:
        function: V, as a JAX function of one number or an Equinox module. Its numbers can be differentiated.
        temperature: T, by default 0.
        kinks: Every Δ at which V, its slope or its curvature jumps. One that is missing gives the status
            `INACCURATE_QUADRATURE`.
        minimum: Where V is least: a number, a pair (low, high), or `math.inf` if V falls for ever. By default the
            scan finds it. `math.inf` spares the compilation of the regimes in which all examples fit.
        bends: Room for this many separate concave stretches. 0 says that V is convex between its kinks, which is
            faster. Too few give the status `NOT_FINITE`.

    Raises:
        ValueError: If V is NaN somewhere, or falls faster than a parabola. A traced V gives `NOT_FINITE`.
    """

    function: Callable[[Array], Array]
    kinks: Array
    minimum: Array | None
    bends: int = eqx.field(static=True)
    falls_for_ever: bool = eqx.field(static=True)
    temperature: Array | None = number("temperature")

    def __init__(
        self,
        function: Callable[[Array], Array],
        *,
        temperature: ArrayLike | None = None,
        kinks: ArrayLike | Sequence[ArrayLike] = (),
        minimum: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
        bends: int = 2,
    ) -> None:
        require_double_precision()
        if not callable(function):
            raise TypeError(f"a potential needs a function of the stability, got {function!r:.60}")
        if not isinstance(bends, int) or not 0 <= bends <= 16:
            raise ValueError(f"bends must be an integer in [0, 16], got {bends!r}")
        self.function, self.bends = as_pytree(function), bends
        self.temperature = None if temperature is None else PARAMETERS["temperature"].convert(temperature)
        self.kinks = _places("kinks", kinks, finite=True)
        self.falls_for_ever = isinstance(minimum, float) and minimum == math.inf
        self.minimum = None if minimum is None or self.falls_for_ever else _places("minimum", minimum, finite=False)
        if self.minimum is not None and not (
            self.minimum.size in (1, 2) and (is_traced(self.minimum) or self.minimum[0] <= self.minimum[-1])
        ):
            raise ValueError(f"minimum must be a number or a pair with low ≤ high, got {minimum!r:.60}")
        if not is_traced((self.function, self.kinks)):
            _refuse_faults(self.function, self.kinks)
            if not jax.tree.leaves(self.function) and not self.kinks.size:
                # A function without numbers of its own never changes, so what it does not need is not compiled.
                convex, bottomless = _shape(self.function)
                if not is_traced(convex) and convex:
                    self.bends, self.falls_for_ever = 0, self.falls_for_ever or (minimum is None and bool(bottomless))

    def __call__(self, stability: ArrayLike) -> Array:
        """V(Δ), elementwise."""
        return Elementwise(self.function)(stability)

    def check(self, teacher: AbstractTeacher, weights: AbstractWeightSpace) -> None:
        check_free_norm(self, teacher, weights)

    def survey(self) -> Survey:
        """Scan V. The result has no derivatives."""
        return survey(Elementwise(self.function), sort(self.kinks), self.bends)


@eqx.filter_jit
def _fatal_faults(function: Callable[[Array], Array], kinks: Array) -> tuple[Array, Array]:
    faults = find_faults(Elementwise(function), sort(kinks))
    return faults.undefined, faults.unbounded


@eqx.filter_jit
def _shape(function: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Whether a smooth function is convex, and whether it has no least value."""
    found = survey(Elementwise(function), jnp.zeros(0), 0)
    return found.unsplit > -1e-12, jnp.isnan(found.least[0])


def _refuse_faults(function: Callable[[Array], Array], kinks: Array) -> None:
    undefined, unbounded = _fatal_faults(function, kinks)
    if is_traced(undefined):
        return
    if not jnp.isnan(undefined):
        raise ValueError(
            f"the potential or its slope is NaN or -inf at stability {float(undefined):.3g}: "
            "where a stability is forbidden, return jnp.inf and list the wall in kinks="
        )
    if unbounded:
        raise ValueError("the potential falls faster than a parabola, so the cost is unbounded below: flatten its tail")


class SurveyedPotential(AbstractPotential):
    """A user's potential together with the findings of its scan."""

    potential: Potential
    found: Survey
    temperature: Array | None
    reach: Array | None

    def __init__(self, potential: Potential, found: Survey, reach: Array | None = None) -> None:
        self.potential, self.found, self.temperature, self.reach = potential, found, potential.temperature, reach

    def within(self, reach: Array) -> "SurveyedPotential":
        return SurveyedPotential(self.potential, self.found, reach)

    @property
    def _function(self) -> Elementwise:
        return Elementwise(self.potential.function)

    def __call__(self, stability: ArrayLike) -> Array:
        return self.potential(stability)

    @property
    def may_have_walls(self) -> bool:
        return self.potential.kinks.size > 0

    def breaks(self) -> list[Array]:
        return list(self.potential.kinks)

    def at_temperature(self, temperature: Array) -> "SurveyedPotential":
        return eqx.tree_at(lambda own: own.potential.temperature, self, temperature, is_leaf=lambda leaf: leaf is None)

    def proximal(self, log_step: Array) -> ProximalMap:
        reach = REACH if self.reach is None else self.reach
        return general_proximal(self._function, self.potential.kinks, self.found, jnp.exp(log_step), reach)

    def wells(self, log_step: Array) -> Wells:
        step = jnp.exp(log_step)
        pieces = smooth_pieces(self._function, self.potential.kinks, self.found, step)
        spoil = jnp.where(1 + step * self.found.unsplit > 0, 0.0, jnp.nan)
        return Wells(
            pieces.low,
            pieces.high,
            lambda mean: local_minimisers(self._function, pieces, step, mean[..., None]) + spoil,
            wild=True,
        )

    def least(self) -> Minimum | None:
        if self.potential.falls_for_ever:
            return None
        function, ends = self._function, self.potential.minimum
        if ends is None:
            # Give the scan's ends their derivatives: each is a kink, or else a root of V′.
            found = jnp.nan_to_num(self.found.least, posinf=jnp.inf, neginf=-jnp.inf)
            finite = jnp.where(jnp.isfinite(found), found, 0.0)
            curved = (found[0] == found[1]) & (function.derivative.derivative(finite) > 0)
            root = implicit_elementwise(lambda x: jnp.where(curved, function.derivative(x), x - finite), finite)
            ends = jnp.where(curved, root, found)
            for kink in self.potential.kinks:
                ends = jnp.where(found == kink, kink, ends)
        low, high = ends[0], ends[-1]
        inside = jnp.clip(0.0, low + nudge(jnp.nan_to_num(low)), high - nudge(jnp.nan_to_num(high)))
        beside = function(inside + jnp.where(low == high, jnp.array([0.0, 2.0]) * nudge(inside), 0.0))
        exists = jnp.asarray(self.potential.minimum is not None) | ~jnp.isnan(self.found.least[0])
        return Minimum(low, high, jnp.where(beside[0] < beside[1], beside[0], beside[1]), exists)
