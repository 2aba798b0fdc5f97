"""Error counting: Gibbs learning, and its ground state once the examples no longer fit."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models.outputs import misses, output_edges
from jaxreplica.models.parameters import number
from jaxreplica.models.rules import AbstractCounting, Minimum, Thermal
from jaxreplica.numerics import Features, Quadrature, Step, log_ndtr
from jaxreplica.numerics.price import slope
from jaxreplica.numerics.proximal import ProximalMap
from jaxreplica.numerics.quadrature import knee
from jaxreplica.numerics.special import log_step, log_three_steps

_NEGLIGIBLE = 56.0  # x² at which a Gaussian has fallen by 12 digits


class ErrorCounting(AbstractCounting):
    """V(Δ) = θ(κ − Δ), at any temperature.

    Attributes:
        temperature: T. At 0 the student is drawn from the version space, or has the fewest errors if that is empty.
        margin: κ, by default 0.
    """

    temperature: Array | None = number("temperature")
    margin: Array | None = number("margin")

    def __call__(self, stability: Array) -> Array:
        """V(Δ)."""
        return jnp.where(stability < self._kappa, 1.0, 0.0)

    @property
    def _kappa(self) -> Array:
        return jnp.float64(0.0) if self.margin is None else self.margin

    def breaks(self) -> list[Array]:
        return [self._kappa]

    def thermal(self, variance: Array, quadrature: Quadrature) -> Thermal:
        """Z = e^−β + (1 − e^−β) N((m − κ)/√v)."""
        beta, kappa, width = self.finite_beta, self._kappa, jnp.sqrt(variance)

        def log_partition(mean: Array, variance: Array, beta: Array = beta) -> Array:
            return log_step((mean - kappa) * (1 / jnp.sqrt(variance)), -beta)

        def averages(mean: Array) -> tuple[Array, Array]:
            energy = -slope(lambda beta: log_partition(mean, variance, beta))(beta)
            if self.margin is None:
                return energy, energy
            log_total, log_wrong = log_partition(mean, variance), log_ndtr(-mean / width)
            # Above κ every stability has the same weight, and below it too: count on the side that holds Δ = 0.
            right = jnp.exp(jnp.where(kappa < 0, log_ndtr(mean / width) - log_total, 0.0))
            wrong = jnp.exp(jnp.where(kappa < 0, 0.0, log_wrong - beta - log_total))
            return energy, jnp.where(kappa < 0, 1 - right, wrong)

        steps = [Step(kappa, width), knee(Step(kappa, width), -beta)]
        support = (
            kappa - jnp.sqrt((2 * beta + _NEGLIGIBLE) * variance + jnp.maximum(kappa, 0) ** 2),
            kappa + jnp.sqrt(_NEGLIGIBLE * variance + jnp.minimum(kappa, 0) ** 2),
        )
        error_steps = [] if self.margin is None else [Step(0.0, width)]
        last = jnp.maximum(kappa, 0) + 8.5 * width
        return Thermal(Features(steps, support=support), error_steps, lambda _: log_partition, averages, last=last)

    def proximal(self, log_step: Array) -> ProximalMap:
        """An example is raised to κ if that costs less than the error would: from no further than √(2x)."""
        kappa = self._kappa
        farthest = kappa - jnp.sqrt(2.0) * jnp.exp(log_step / 2)

        def minimise(field: Array) -> tuple[Array, Array]:
            stability = jnp.where((field > farthest) & (field < kappa), kappa, field)
            return stability, self(stability)

        return ProximalMap(minimise, Features(breaks=[farthest, kappa]), gaps=[kappa - farthest])

    def least(self) -> Minimum:
        return Minimum(self._kappa, jnp.float64(jnp.inf), jnp.float64(0.0), jnp.asarray(True))


class WedgeCounting(AbstractCounting):
    """V is 0 for Δ in [−γ, 0] or [γ, ∞), and 1 elsewhere.

    Attributes:
        temperature: T.
        wedge: γ.
    """

    temperature: Array | None = number("temperature")
    wedge: Array = number("wedge", 0.0)

    def __call__(self, stability: Array) -> Array:
        """V(Δ)."""
        return jnp.where(misses(stability, self.wedge), 1.0, 0.0)

    def breaks(self) -> list[Array | float]:
        return output_edges(self.wedge)

    def thermal(self, variance: Array, quadrature: Quadrature) -> Thermal:
        """Z = e^−β + (1 − e^−β) × the Gaussian mass of the two intervals."""
        gamma, width, beta = self.wedge, jnp.sqrt(variance), self.finite_beta

        def log_partition(mean: Array, variance: Array, beta: Array = beta) -> Array:
            edges = ((edge - mean) * (1 / jnp.sqrt(variance)) for edge in output_edges(gamma))
            return log_three_steps(*edges, log_floor=-beta)

        def averages(mean: Array) -> tuple[Array, Array]:
            energy = -slope(lambda beta: log_partition(mean, variance, beta))(beta)
            return energy, energy

        steps = [Step(edge, width) for edge in output_edges(gamma)] + [Step(gamma / 2, variance / (gamma + width))]
        if self.temperature is not None:
            centre, sharp = map(jnp.asarray, knee(Step(0.0, width), -beta))
            # The knees inside the wedge exist only if they do not meet.
            inside = jnp.where(-2 * centre < gamma + 4 * width, sharp, 1.0)
            steps += [
                Step(centre - gamma, sharp),
                Step(-centre, inside),
                Step(gamma + centre, inside),
            ]
        # At γ = √(2 ln 2) a blind student feels no force at all, and the force's rounding error must not count as one.
        return Thermal(Features(steps), [], lambda _: log_partition, averages, least_force=1e-14)

    def proximal(self, log_step: Array) -> ProximalMap:
        """An example is moved to the nearest right stability if that is no further than √(2x)."""
        gamma, reach = self.wedge, jnp.sqrt(2.0) * jnp.exp(jnp.minimum(log_step, 20.0) / 2)

        def minimise(field: Array) -> tuple[Array, Array]:
            target = jnp.where(field < 0, -gamma, jnp.where(field < gamma / 2, 0.0, gamma))
            stability = jnp.where(misses(field, gamma) & (jnp.abs(target - field) < reach), target, field)
            return stability, self(stability)

        inside, gap = jnp.minimum(reach, gamma / 2), jnp.where(reach < gamma / 2, reach, gamma)
        return ProximalMap(
            minimise, Features(breaks=[-gamma - reach, inside, gamma - inside, *self.breaks()]), gaps=[reach, gap, gap]
        )

    def least(self) -> Minimum:
        return Minimum(-self.wedge, jnp.float64(jnp.inf), jnp.float64(0.0), jnp.asarray(True))

    def projection(self) -> ProximalMap:
        return self.proximal(jnp.float64(jnp.inf))
