"""The weights' side of penalised learning. Each weight sees the examples only through three conjugates:

Ψ = E min_J [ r(J) + V̂ J²/2 − (m̂ T + √q̂ z) J ].

Its derivatives are the order parameters: x = −2 ∂Ψ/∂q̂, m = −∂Ψ/∂m̂ and Q = 2 ∂Ψ/∂V̂. Written about a multiple cT of
the teacher, the last is E (J − cT)², which gives Q − m² and the squared error without a subtraction.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica.models.free_weights import FreeWeights
from jaxreplica.models.spectra import Spectrum
from jaxreplica.numerics import Features, Quadrature
from jaxreplica.numerics.price import slope, with_slope
from jaxreplica.numerics.quadrature import panel_average

_FLOOR = 1e-80  # under what the lasso leaves of weights that are all but 0


class Cavity(NamedTuple):
    """λ, V̂, m̂ − cV̂, q̂, and the multiple c of the teacher about which they are written."""

    ridge: Array
    curvature: Array
    drive: Array
    noise: Array
    centre: Array

    def about(self, centre: ArrayLike) -> "Cavity":
        return self._replace(drive=self.drive + (self.centre - centre) * self.curvature, centre=jnp.float64(centre))


class Response(NamedTuple):
    """x, m − c and E (J − cT)², all weighted by the inputs' covariance; J²/N, the penalty, and γ_S."""

    step: Array
    overlap: Array
    distance: Array
    squared_norm: Array
    penalty: Array
    replicon_factor: Array


def _ridge_envelope(cavity: Cavity, inputs: Spectrum | None) -> Array:
    """Ψ, where the minimum over J is explicit along each eigenvector."""
    ridge, curvature, drive, noise, centre = cavity
    variance, teacher, share = (
        (1.0, 1.0, 1.0) if inputs is None else (inputs.eigenvalues, inputs.teacher, inputs.shares)
    )
    force = (drive * variance - centre * ridge) ** 2 * teacher + noise * variance
    seen = jnp.sum(share * (ridge * centre**2 * teacher - force / (ridge + curvature * variance))) / 2
    return seen if inputs is None else seen + inputs.hidden * centre * (curvature * centre / 2 + drive)


def _ridge(cavity: Cavity, inputs: Spectrum | None) -> Response:
    def partial(name: str, at: Cavity = cavity) -> Array:
        return slope(lambda value: _ridge_envelope(at._replace(**{name: value}), inputs))(getattr(at, name))

    squared_norm = 2 * partial("ridge")
    return Response(
        -2 * partial("noise"),
        -partial("drive"),
        2 * partial("curvature"),
        squared_norm,
        cavity.ridge * squared_norm / 2,
        2 * slope(lambda curvature: partial("noise", cavity._replace(curvature=curvature)))(cavity.curvature),
    )


def _separable(cavity: Cavity, weights: FreeWeights, quadrature: Quadrature) -> Response:
    """The same derivatives at the minimiser, where its own change drops out, for each component of the prior."""
    ridge, curvature, drive, noise, centre = cavity
    prior, step = weights.teacher_prior, 1 / (ridge + curvature)
    proximal, signal, lag = weights.shrinkage(step), drive + centre * curvature, (drive - centre * ridge) * step

    def component(mean: Array, variance: Array) -> list[Array]:
        width = jnp.sqrt(signal**2 * variance + noise)

        def densities(t: Array) -> list[Array]:
            field, teacher = (signal * mean + width * t) * step, mean + signal * variance / width * t
            (weight, cost), (response, _) = with_slope(proximal.minimise)(field)
            move = proximal.move(field)
            apart = jnp.where(
                jnp.abs(weight) < jnp.abs(move),
                weight - centre * teacher,
                lag * mean + (signal * variance * lag + noise * step) / width * t + move,
            )
            return [response * step, weight * teacher, apart**2, weight**2, cost, (response * step) ** 2]

        breaks = [(place / step - signal * mean) / width for place in proximal.features.breaks]
        moments = panel_average(densities, features=Features(breaks=breaks), quadrature=quadrature)
        moments[2] += centre**2 * variance * noise / width**2  # what the field leaves unknown of the teacher
        return moments

    x, overlap, distance, squared_norm, cost, factor = (
        prior.shares @ moment for moment in jax.vmap(component)(prior.means, prior.variances)
    )
    return Response(
        x + _FLOOR * step, overlap - centre, distance + _FLOOR, squared_norm, cost + ridge * squared_norm / 2, factor
    )


def respond(cavity: Cavity, weights: FreeWeights, quadrature: Quadrature) -> Response:
    """The order parameters that these conjugates give. Norm and penalty hold only about c = 0."""
    return _ridge(cavity, weights.inputs) if weights.lasso is None else _separable(cavity, weights, quadrature)
