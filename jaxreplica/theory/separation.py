"""The most stable student with an intercept b or on two clusters, and the α up to which it exists:

α_c(κ) = max_{R,b} (1 − R²) / Σ_y E Z* (κ − h − y b)₊².

The problem is convex, so replica symmetry holds. Each label has its own *edge*, the t below which an example is moved.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.control import choose, loop
from jaxreplica.models.outputs import INTERCEPT
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Features, Quadrature
from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.proximal import projection
from jaxreplica.numerics.quadrature import panel_average
from jaxreplica.saddle.bracketed import Bracket, take_step
from jaxreplica.saddle.linear import Vector
from jaxreplica.theory.by_label import (
    AbstractDescribed,
    Description,
    for_each_label,
    fresh_errors,
    is_even,
    without_bound,
)
from jaxreplica.theory.coordinates import angle
from jaxreplica.theory.penalised import envelope_slopes

_MOST_STEPS = 200


class _Forces(NamedTuple):
    """For each example: q̂ and R̂, the logarithm of the ratio of the labels' pulls on b, and γ_E γ_S."""

    noise: Array
    drive: Array
    imbalance: Array
    stiffness: Array


def _forces(teacher: AbstractTeacher, cosine: Array, sine: Array, edges: Array, quadrature: Quadrature) -> _Forces:
    def averages(label: Array) -> list[Array]:
        examples, edge = teacher.examples(label, cosine, sine), jnp.where(label > 0, edges[0], edges[-1])

        def gradient(t: Array) -> list[Array]:
            weight, weight_slope = with_slope(lambda shift: examples.weight(t, shift))(jnp.float64(0.0))
            along_step, along_field, curvature = envelope_slopes(projection(edge, jnp.inf), jnp.float64(1.0), t)
            return [-2 * weight * along_step, -weight_slope * along_field, -weight * along_field, weight * curvature**2]

        features = examples.features.join(Features(breaks=[edge], support=(-jnp.inf, edge)))
        return panel_average(gradient, features=features, quadrature=quadrature)

    noise, drive, pulls, stiffness = for_each_label(averages)
    return _Forces(noise.sum(), drive.sum(), jnp.log(pulls[0] / pulls[1]), stiffness.sum())


def _natural_edges(teacher: AbstractTeacher, cosine: Array, sine: Array) -> tuple[Array, Array, ArrayLike]:
    """About where each label's edge lies as α grows, the scale of its distance from there, and the offset of h."""
    offset = teacher.examples(jnp.float64(1.0), cosine, sine).offset
    if teacher.clustered:
        return jnp.zeros(2), jnp.float64(1.0), offset
    return jnp.array([1.0, -1.0]) * teacher.boundary() * cosine, sine, offset


class MostStableByLabel(AbstractDescribed):
    """The coordinates are atanh R, between the −asinh of each edge's distance from its natural place.

    Without an intercept there is only the first edge.
    """

    teacher: AbstractTeacher
    alpha: Array
    intercept: bool = eqx.field(static=True)

    def _student(self, point: Vector) -> tuple[Array, Array, Array, ArrayLike]:
        cosine, sine = angle(point[1])
        places, scale, offset = _natural_edges(self.teacher, cosine, sine)
        return cosine, sine, places - scale * jnp.sinh(point[::2]), offset

    def start(self, quadrature: Quadrature) -> Vector:
        """As α → 0 every example is moved, and those of each label in proportion to the share of the other."""
        teacher, zero, one = self.teacher, jnp.float64(0.0), jnp.float64(1.0)
        shares, signals = for_each_label(
            lambda label: with_slope(lambda shift: teacher.examples(label, zero, one).weight(zero[None], shift)[0])(
                zero
            )
        )
        moves = shares[::-1] if self.intercept else jnp.ones(2)
        moves /= jnp.sqrt(self.load * jnp.sum(shares * moves**2))
        tangent = self.load * jnp.sum(signals * moves)
        if teacher.clustered:  # where few examples lie on the margin, they keep R far from 1
            tangent = jnp.minimum(tangent, teacher.input_deviation**-0.5)
        edges = -jnp.arcsinh(moves)
        return jnp.stack([edges[0], jnp.arcsinh(tangent), edges[1]])[: 2 + self.intercept]

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        cosine, sine, edges, _ = self._student(point)
        noise, drive, imbalance, _ = _forces(self.teacher, cosine, sine, edges, quadrature)
        for_overlap = jnp.arcsinh(drive * jnp.sqrt(self.load / noise)) - point[1]
        return jnp.stack([jnp.log(self.load * noise / sine**2) / 2, for_overlap, imbalance])[: point.size]

    def describe(self, point: Vector, quadrature: Quadrature) -> Description:
        (cosine, sine, edges, offset), blank, teacher = self._student(point), self.alpha == 0, self.teacher
        margin, intercept = edges.mean() + offset, (edges[1] - edges[0]) / 2
        intercept -= jax.lax.stop_gradient(jnp.where(is_even(teacher), intercept, 0.0))  # which is rounding error
        fields, named, _ = fresh_errors(teacher, jnp.where(blank, 0.0, cosine), sine, intercept, quadrature)
        fields = fields._replace(
            training_error=0.0,
            self_overlap=1.0,
            energy=0.0,
            achieved_margin=without_bound(jnp.where(margin < 0, 0.0, margin) * teacher.input_deviation, blank),
            field_norm=teacher.input_deviation,
            replicon=1 - self.alpha * _forces(teacher, cosine, sine, edges, quadrature).stiffness,
        )
        if self.intercept:
            named[INTERCEPT] = without_bound(intercept * teacher.input_deviation, blank)
        # A root with a negative margin is no optimum of the convex problem.
        error = fields.generalization_error + jnp.where(margin < -1e-8, jnp.nan, 0.0)
        return Description(fields._replace(generalization_error=error), named)


def separable_load(teacher: AbstractTeacher, enough: Array, nodes: int, *, intercept: bool, wanted: ArrayLike) -> Array:
    """α_c(0), without derivatives. It may be infinite, so the search ends at any lower bound that exceeds `enough`."""

    def descent(point: Vector, quadrature: Quadrature) -> tuple[Vector, tuple[Vector, Array]]:
        cosine, sine = angle(point[0])
        places, _, offset = _natural_edges(teacher, cosine, sine)
        edges = places - offset - jnp.array([1.0, -1.0]) * (point[1] if intercept else 0.0)
        noise, drive, imbalance, _ = _forces(teacher, cosine, sine, edges, quadrature)
        residual = jnp.stack([jnp.arcsinh(sine * drive / noise) - point[0], imbalance])[: point.size]
        return residual, (residual, sine**2 / noise)

    def unfinished(state: tuple) -> Array:
        return ~state[3] & (state[4] < _MOST_STEPS) & wanted

    def advance(state: tuple) -> tuple:
        point, brackets, _, _, count = state
        quadrature = Quadrature(jnp.where(unfinished(state), 1.5, 0.0), nodes)
        jacobian, (residual, load) = jax.jacfwd(descent, has_aux=True)(point, quadrature)
        step = take_step(point, residual, jacobian, *brackets, swapped=False)
        # The load is stationary at the root, so it has twice the digits. A step into the far tail is taken back.
        done, lost = (load > enough) | (jnp.max(jnp.abs(step.newton)) < 1e-7), ~jnp.isfinite(jnp.sum(step.safe))
        onward = choose(lost, (point / 2, unknown), (point + step.safe, (step.outer, step.inner)))
        return *choose(count == 0, (0.8 * along, unknown), onward), load, done, count + 1

    # The first try lies so near the teacher that it settles the matter for one without noise.
    along, unknown = jnp.eye(1 + intercept)[0], (Bracket.unknown(), Bracket.unknown())
    state = ((jnp.log1p(enough) + 1) * along, unknown, jnp.float64(jnp.inf), jnp.asarray(False), jnp.int32(0))
    _, _, load, done, _ = loop(unfinished, advance, state)
    return jnp.where(done | ~jnp.asarray(wanted), load, jnp.nan)
