"""The posterior's mean, for a teacher with independent weights. With q = R one conjugate is left:

φ = extr [ −I(q̂) + q̂(1 − q)/2 + α G_E(q) ],

where I is the information that b = q̂T + √q̂ z holds about a weight T. Its extremum in q̂ makes 1 − q the variance of T
given b. The equation left is q̂ = −2α ∂G_E/∂q. It is not taken as the gradient of φ, because `evidence` is known only
up to a factor, which cancels between the two conjugates.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica.models.free_weights import Prior
from jaxreplica.models.teachers import AbstractTeacher, LinearTeacher
from jaxreplica.numerics import Features, Quadrature, Step
from jaxreplica.numerics.price import slope, smoothing_gradient
from jaxreplica.numerics.quadrature import panel_average
from jaxreplica.saddle.linear import Vector
from jaxreplica.saddle.solution import Observables
from jaxreplica.saddle.theory import AbstractCoordinates, AbstractKnownState, AbstractTheory, Chart
from jaxreplica.theory.errors import LEAST_VARIANCE, at_angle, is_perfect, over_residuals, squared_errors

INFINITE_SCORE = 1e9  # perfect recovery from noise-free real labels has φ = +∞


class _Mixture(NamedTuple):
    """A mixture of Gaussians on the line."""

    shares: Array
    means: Array
    variances: Array

    def log_parts(self, offsets: Array) -> Array:
        """ln of each component's share of the density, given the distances from their means along a last axis."""
        return jnp.log(self.shares + 1e-300) - (offsets**2 / self.variances + jnp.log(2 * jnp.pi * self.variances)) / 2

    def features(self, origin: Array | float) -> Features:
        """Where two components trade places: the poles of their odds, measured from an origin."""
        mixture = jax.lax.stop_gradient(self._replace(means=self.means - origin))
        if not (pairs := np.stack(np.triu_indices(self.shares.size, 1))).size:
            return Features()
        terms = (-0.5 / mixture.variances, mixture.means / mixture.variances, mixture.log_parts(mixture.means))
        a, b, c = (term[pairs[0]] - term[pairs[1]] for term in terms)
        c = c + 1j * math.pi
        half = -(b + jnp.where(b < 0, -1, 1) * jnp.sqrt(b**2 - 4 * a * c)) / 2
        poles = jnp.concatenate([half / a, c / half])
        known = jnp.isfinite(poles)
        return Features([Step(jnp.where(known, poles.real, 0.0), jnp.where(known, jnp.abs(poles.imag) / 4, 1e100))])


class Knowledge(NamedTuple):
    """q, 1 − q, I and γ_S."""

    overlap: Array
    error: Array
    information: Array
    replicon_factor: Array


def knowledge(prior: Prior, precision: Array, quadrature: Quadrature) -> Knowledge:
    """What the observation T + z/√q̂ tells of a weight."""
    observed = _Mixture(prior.shares, prior.means, prior.variances + 1 / precision)
    trust = prior.variances / observed.variances

    def component(centre: Array, variance: Array) -> list[Array]:
        width = jnp.sqrt(variance)

        def densities(t: Array) -> list[Array]:
            offsets = (width * t)[:, None] + (centre - prior.means)
            parts = observed.log_parts(offsets)
            odds = jax.nn.softmax(parts, axis=-1)
            # Each component's estimate is measured from the observation, which all of them approach.
            lags = -offsets / (precision * observed.variances)
            lag = jnp.sum(odds * lags, axis=-1, keepdims=True)
            error = jnp.sum(odds * (trust / precision + (lags - lag) ** 2), axis=-1)
            estimate = jnp.sum(odds * (prior.means + trust * offsets), axis=-1)
            return [estimate**2, error, -jax.nn.logsumexp(parts, axis=-1), error**2]

        return panel_average(densities, features=observed.features(centre).scaled(width), quadrature=quadrature)

    overlap, error, entropy, factor = (prior.shares @ part for part in jax.vmap(component)(*observed[1:]))
    return Knowledge(overlap, error, entropy - jnp.log(2 * jnp.pi * math.e / precision) / 2, factor)


def _estimate(teacher: AbstractTeacher, overlap: Array, error: Array, quadrature: Quadrature) -> Observables:
    """The fields of a posterior's mean, whose squared norm and overlap with the teacher are both q."""
    cosine = jnp.sqrt(overlap)
    if isinstance(teacher, LinearTeacher):
        fields = squared_errors(teacher, error)._replace(teacher_overlap=cosine)
    else:
        fields = at_angle(teacher, cosine, jnp.sqrt(error + 1e-100), quadrature)._replace(mean_squared_error=error)
    return fields._replace(self_overlap=overlap, norm=cosine, field_norm=cosine)


class ByPrecision(AbstractCoordinates):
    """ln √q̂, of which α is an explicit function."""

    def chart(self, window: tuple[float, float]) -> Chart:
        # The far end lies past the floors that make perfect recovery a root.
        return Chart((np.arange(math.log(window[0]) / 2 - 20, math.log(window[1]) / 2 + 48, 0.1),), 0)


class PosteriorMean(AbstractTheory):
    """The Bayes rule for any prior."""

    teacher: AbstractTeacher
    prior: Prior
    alpha: Array

    @property
    def coordinates(self) -> ByPrecision:
        return ByPrecision()

    def _examples(self, known: Knowledge, quadrature: Quadrature) -> list[Array]:
        """−2 ∂G_E/∂q at a fixed teacher, which is q̂/α; G_E up to a constant; and γ_E."""
        teacher = self.teacher
        if isinstance(teacher, LinearTeacher):
            shares, noises = teacher.label_rule()
            residuals = _Mixture(shares, 0 * shares, known.error + noises + LEAST_VARIANCE)

            def log_density(residual: Array) -> Array:
                return jax.nn.logsumexp(residuals.log_parts(residual[..., None]), axis=-1)

            def terms(r: Array, _: Array) -> list[Array]:
                return [slope(log_density)(r) ** 2, log_density(r), slope(slope(log_density))(r) ** 2]

            return over_residuals(terms, teacher, known.error, residuals.features(0.0), quadrature)

        error, scale = known.error + 1e-24, jnp.sqrt(known.overlap + 1e-60)

        def evidence(mean: Array) -> Array:
            return teacher.evidence(mean, error)

        def densities(t: Array) -> list[Array]:
            mean, weight = scale * t, teacher.aligned(scale * t, error)
            along_q, along_r = smoothing_gradient(lambda u: teacher.aligned(u, error), evidence, mean, mean)
            # With q = R the two conjugates are equal. Their ratio keeps the evidence's own scale out of the result.
            return [-2 * along_q, weight * evidence(mean), weight * slope(slope(evidence))(mean) ** 2, along_r]

        features = Features(teacher.evidence_steps(error)).scaled(scale)
        mutual, value, stiffness, drive = panel_average(densities, features=features, quadrature=quadrature)
        return [drive**2 / mutual + 1e-60, value, stiffness]

    def start(self, quadrature: Quadrature) -> Vector:
        """The conjugate of a student who knows only the prior's mean, which lies below every root."""
        overlap = (self.prior.shares @ self.prior.means) ** 2
        blind = Knowledge(overlap + 1e-30, 1 - overlap, overlap, overlap)
        return jnp.log(self.alpha * self._examples(blind, quadrature)[0])[None] / 2

    def starts(self, quadrature: Quadrature) -> Array:
        low, perfect = self.start(quadrature), Knowledge(*jnp.array([1.0, 0.0, 0.0, 0.0]))
        high = jnp.log(self.alpha * self._examples(perfect, quadrature)[0])[None] / 2
        return jnp.stack([low, high, *(jnp.minimum(low + rise, high) for rise in (0.8, 1.6, 3.0))])

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        known = knowledge(self.prior, jnp.exp(2 * point[0]), quadrature)
        return jnp.log(self.alpha * self._examples(known, quadrature)[0]) / 2 - point

    def scored(self, order: Vector, quadrature: Quadrature) -> tuple[Observables, Array]:
        """The fields, and φ up to a term that all states at this α share."""
        precision, teacher = jnp.exp(2 * order[0]), self.teacher
        known = knowledge(self.prior, precision, quadrature)
        _, energetic, stiffness = self._examples(known, quadrature)
        score = precision * known.error / 2 - known.information + self.alpha * energetic
        if isinstance(teacher, LinearTeacher):
            score = jnp.where(is_perfect(teacher, known.error), INFINITE_SCORE, score)
        fields = _estimate(teacher, known.overlap, known.error, quadrature)
        replicon = 1 - self.alpha * stiffness * known.replicon_factor + teacher.evidence_guard()
        return fields._replace(replicon=replicon), score

    def observables(self, order: Vector, quadrature: Quadrature) -> Observables:
        return self.scored(order, quadrature)[0]


class PriorMean(AbstractKnownState):
    """The Bayes rule before the first example."""

    teacher: AbstractTeacher
    prior: Prior

    def observables(self, order: Vector, quadrature: Quadrature) -> Observables:
        overlap = (self.prior.shares @ self.prior.means) ** 2
        return _estimate(self.teacher, overlap, 1 - overlap, quadrature)._replace(replicon=1.0)
