"""The minimum of a loss plus a penalty, with a free norm:

e = extr [ Ψ(V̂, m̂, q̂) − V̂Q/2 + m̂m + q̂x/2 + α E M(y, h) ],     M(y, h) = min_λ [ V(y, λ) + (λ − h)²/2x ],

where h has variance Q and covariance m with the teacher's field. `responses` has Ψ. For the ridge alone this is
λQ/2 − (Q − m²)/2x + α E M. The unknowns are the conjugates, which the weights turn into x, m and Q, and the examples
back into conjugates. Each of those is a derivative of Ψ or of M, by autodiff. They are not assembled as the gradient
of e, because under a weak penalty its three components are nearly dependent, and one is exchanged for a combination.
"""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica.models.free_weights import FreeWeights
from jaxreplica.models.rules import AbstractLoss
from jaxreplica.models.teachers import AbstractTeacher, LinearTeacher
from jaxreplica.numerics import Features, Quadrature
from jaxreplica.numerics.guards import first_order, undefined_slope
from jaxreplica.numerics.price import gradient_at_zero, with_slope
from jaxreplica.numerics.proximal import ProximalMap
from jaxreplica.numerics.quadrature import REACH, panel_average
from jaxreplica.saddle.homotopy import descend_path
from jaxreplica.saddle.linear import Vector
from jaxreplica.saddle.solution import Observables
from jaxreplica.saddle.theory import AbstractKnownState, AbstractTheory, Unbounded
from jaxreplica.theory.errors import at_angle, over_residuals, squared_errors
from jaxreplica.theory.responses import Cavity, Response, respond

_DIVERGED = 1e12  # an x above this is held only by what stands for a penalty of 0
_MARGINAL = 1e-9
_LOG_FITTED = -46.0  # an ln(1/x) below this means that the examples fit, and not just marginally


def envelope_slopes(proximal: ProximalMap, step: Array, field: Array) -> tuple[Array, Array, Array]:
    """∂M/∂x, ∂M/∂h and ∂²M/∂h², away from jumps. At a minimum the minimiser's own change drops out."""
    move, yielding = with_slope(proximal.move)(field)
    along_step, along_field = gradient_at_zero(lambda dx, dh: (move / step - dh / step) ** 2 * step / (2 * (1 + dx)))
    return along_step / step, along_field, -yielding / step


def features_of(loss: AbstractLoss) -> Features:
    """Those of V itself."""
    features = loss.proximal(jnp.float64(-40.0)).features
    return Features(features.steps, loss.breaks())


class Ridge(NamedTuple):
    """λ, and the logarithm of a factor on the loss, which is 0 but may carry λ's derivative in its place."""

    strength: Array
    log_gain: ArrayLike = 0.0


class Terrain(NamedTuple):
    """The energy near a place, and how hard it drives the size, R and 1/x up."""

    residual: Vector
    energy: Array


class AbstractPenalised(AbstractTheory):
    """The root is carried from a strong ridge, where the student is Hebb's. For a convex loss that path is regular.

    Any other loss is searched over *places*: ln √Q (for real labels, that of the error), atanh R, and ln(1/x). These
    names are exact for a ridge alone. Otherwise they are only near enough to lay a grid over.
    """

    weights: eqx.AbstractVar[FreeWeights]
    loss: eqx.AbstractVar[AbstractLoss]
    alpha: eqx.AbstractVar[Array]
    has_overlap: ClassVar[bool]

    @abc.abstractmethod
    def _guess(self) -> Vector: ...

    @abc.abstractmethod
    def _residual_at(self, point: Vector, ridge: Ridge, quadrature: Quadrature) -> Vector: ...

    @abc.abstractmethod
    def _terrain(self, point: Vector, quadrature: Quadrature) -> Terrain: ...

    @abc.abstractmethod
    def point_at(self, place: Vector) -> Vector:
        """The coordinates of a place."""

    def terrain(self, place: Vector, quadrature: Quadrature) -> Terrain:
        """The equations in the order of extremisation. Where the examples fit, or walls do not, x rests on a bound."""
        (for_size, for_overlap, for_step), energy = self._terrain(self.point_at(place), quadrature)
        low, high = jnp.log(self.weights.quadratic / self._greatest_variance) - 6, jnp.log1p(self.alpha) + 60
        for_step = jnp.clip(for_step, 3 * (low - place[2]), 3 * (high - place[2]))
        return Terrain(jnp.stack([for_size, for_overlap if self.has_overlap else -place[1], for_step]), energy)

    @property
    def coordinates(self) -> Unbounded:
        return Unbounded(strict=True)

    @property
    def _greatest_variance(self) -> Array | float:
        inputs = self.weights.inputs
        return 1.0 if inputs is None else jax.lax.stop_gradient(jnp.max(inputs.eigenvalues))

    def _fits_unpenalised(self, point: Vector) -> Array:
        """Whether the examples fit at a ridge of 0, under a loss whose proximal map keeps its digits at that x."""
        exact = self.weights.lasso is None and self.loss.proximal(jnp.float64(0.0)).exact_move is not None
        least = self.loss.least()
        if not exact or least is None:
            return jnp.asarray(False)
        return self.weights.vanishing & least.exists & (point[0 if self.has_overlap else 1] < _LOG_FITTED)

    def _ridge(self, point: Vector) -> Ridge:
        """Where the examples fit at a ridge of 0, its slope is a difference of terms of order 1e30.

        A stronger ridge is the same as a weaker loss, and in that form nothing cancels until the second derivative.
        """
        ridge, fits = self.weights.quadratic, self._fits_unpenalised(point)
        fixed = jax.lax.stop_gradient(ridge)
        change = jnp.where(fits, fixed - ridge, 0.0)
        return Ridge(jnp.where(fits, fixed, ridge), first_order(change, fits) / fixed)

    def start(self, quadrature: Quadrature) -> Vector:
        last = jnp.log(self.weights.quadratic)
        first = jnp.maximum(jnp.log(30 * (1 + self.alpha) * self._greatest_variance), last + 1)
        return descend_path(
            lambda point, log_ridge: self._residual_at(point, Ridge(jnp.exp(log_ridge)), quadrature),
            self._guess(),
            first,
            last,
            jnp.asarray(quadrature.fineness) > 0,
        )

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        return self._residual_at(point, self._ridge(point), quadrature)

    def _report(self, fields: Observables, point: Vector, own: Response, stiffness: Array, jumps: Array) -> Observables:
        """Add the weights' fields, and take a penalty of 0 to its limit."""
        weights = self.weights
        held_by_floor = (weights.ridge is None or weights.ridge == 0) & (weights.quadratic * own.step > 1e-3)
        diverged = (own.step > _DIVERGED) & (weights.vanishing | held_by_floor)
        least = self.loss.least()
        escapes = diverged & (True if least is None else ~least.exists)
        replicon = 1 - self.alpha * stiffness * own.replicon_factor
        # An unpenalised linear programme is exactly marginal, and still convex.
        replicon = jnp.where(jnp.abs(replicon) < _MARGINAL, jnp.maximum(replicon, 1e-30), replicon)
        fits = self._fits_unpenalised(point)
        penalty = jnp.where(fits, weights.quadratic * own.squared_norm / 2, own.penalty)
        energy = self.alpha * fields.training_loss + penalty
        # Where a loss falls for ever, the direction in which the norm escapes depends on its far tail.
        unknown = jnp.where(escapes & (not self.loss.knows_its_limit), jnp.nan, 0.0)
        fields = fields._replace(
            generalization_error=fields.generalization_error + unknown,
            self_overlap=1.0,
            norm=jnp.where(escapes, jnp.inf, jnp.sqrt(own.squared_norm + 1e-300)),
            field_norm=jnp.where(escapes, jnp.inf, fields.field_norm),
            susceptibility=jnp.where(diverged, jnp.inf, own.step),
            replicon=jnp.where(jumps, -jnp.inf, replicon),
            energy=jnp.where(escapes & (energy < -1), -jnp.inf, energy),
            training_loss=jnp.where(escapes & (energy < -1), -jnp.inf, fields.training_loss),
            test_loss=jnp.where(escapes, jnp.sign(fields.test_loss) * jnp.inf, fields.test_loss),
            mean_squared_error=jnp.where(escapes, jnp.inf, fields.mean_squared_error),
        )
        # At any other such limit the slope in the penalty is a difference of terms of order 1e30.
        singular = weights.vanishing & ((diverged & ~fits) | (weights.lasso is not None))
        spoil = undefined_slope(singular, (weights.ridge, weights.lasso), len(fields))
        return Observables(*(field + zero for field, zero in zip(fields, spoil, strict=True)))


class PenalisedClassifier(AbstractPenalised):
    """Labels ±1. The coordinates are ln(V̂ + λ), ln √q̂ and asinh(m̂/√q̂), with λ over the greatest eigenvalue."""

    teacher: AbstractTeacher
    weights: FreeWeights
    loss: AbstractLoss
    alpha: Array
    has_overlap: ClassVar[bool] = True

    def point_at(self, place: Vector) -> Vector:
        return jnp.stack([place[2], place[0] + place[2] - jnp.log(jnp.cosh(place[1])), place[1]])

    def _guess(self) -> Vector:
        return jnp.stack([jnp.log(40 * (1 + self.alpha)), jnp.log(self.alpha) / 2, 0.0])

    def _student(self, point: Vector, ridge: Array, quadrature: Quadrature) -> tuple[Response, Array, Array, Array]:
        """The response, √Q, and the cosine and sine of the angle to the teacher."""
        noise = jnp.exp(point[1])
        curvature = jnp.exp(point[0]) - ridge / self._greatest_variance
        cavity = Cavity(ridge, curvature, noise * jnp.sinh(point[2]), noise**2, jnp.float64(0.0))
        own = respond(cavity, self.weights, quadrature)
        bias = respond(cavity.about(own.overlap), self.weights, quadrature).distance
        size = jnp.sqrt(own.overlap**2 + bias)
        return own, size, own.overlap / size, jnp.sqrt(bias) / size

    def _proximal(self, own: Response, size: Array, log_gain: ArrayLike) -> ProximalMap:
        return self.loss.within(REACH * size).proximal(jnp.log(own.step) + log_gain)

    def _features(self, features: Features, size: Array, cosine: Array, sine: Array) -> Features:
        return self.teacher.aligned_features(sine**2).scaled(cosine).join(features.scaled(size))

    def _residual_at(self, point: Vector, ridge: Ridge, quadrature: Quadrature) -> Vector:
        return self._balance(point, ridge, quadrature, mapped=False).residual

    def _terrain(self, point: Vector, quadrature: Quadrature) -> Terrain:
        (for_size, for_step, for_overlap), energy = self._balance(point, self._ridge(point), quadrature, mapped=True)
        return Terrain(jnp.stack([for_size, for_overlap, for_step]), energy)

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        return self._balance(point, self._ridge(point), quadrature, mapped=not self.loss.surely_convex).residual

    def _balance(self, point: Vector, penalty: Ridge, quadrature: Quadrature, *, mapped: bool) -> Terrain:
        """If `mapped`, the first equation has the sign of the drive on the size, and there is an energy."""
        ridge, log_gain = penalty
        own, size, cosine, sine = self._student(point, ridge, quadrature)
        proximal = self._proximal(own, size, log_gain)

        def gradient(t: Array) -> list[Array]:
            weight, weight_slope = with_slope(lambda u: self.teacher.aligned(u, sine**2))(cosine * t)
            along_step, along_field, curvature = envelope_slopes(proximal, own.step, size * t)
            curvature = weight * curvature
            if proximal.gaps:  # M″ has a spike at each jump, which is integrated by parts
                by_parts = along_field * (t * weight - cosine * weight_slope) / size
                curvature = jnp.where(proximal.jumps, by_parts, curvature)
            work = -weight * along_field * (size * t - own.step * along_field)
            cost = [weight * proximal.minimise(size * t)[1]] if mapped else []
            return [-2 * weight * along_step, -weight_slope * along_field, curvature, work, jnp.abs(work), *cost]

        features = self._features(proximal.features, size, cosine, sine)
        noise, drive, curvature, work, scale, *cost = (
            self.alpha * part for part in panel_average(gradient, features=features, quadrature=quadrature)
        )
        stiffness = curvature + ridge / self._greatest_variance
        # Under a weak penalty the equations are nearly dependent. What tells them apart is the slope of e as J is
        # scaled, which then stands in for the first.
        resistance = own.penalty + ridge * own.squared_norm / 2
        alike = (resistance < 1e-2 * jnp.exp(point[0]) * size**2) & (own.squared_norm > 1e-40)
        # A concave V can make the stiffness negative.
        for_size = jnp.arcsinh(1 - stiffness * jnp.exp(-point[0])) if mapped else jnp.log(stiffness) - point[0]
        residual = [
            jnp.where(alike, (work - resistance) / (scale + resistance), for_size),
            jnp.log(noise) / 2 - point[1],
            jnp.arcsinh(drive / jnp.sqrt(noise)) - point[2],
        ]
        return Terrain(jnp.stack(residual), sum(cost, own.penalty + own.step * (noise - jnp.exp(2 * point[1])) / 2))

    def observables(self, order: Vector, quadrature: Quadrature) -> Observables:
        ridge, log_gain = self._ridge(order)
        own, size, cosine, sine = self._student(order, ridge, quadrature)
        proximal, fresh = self._proximal(own, size, log_gain), self.teacher.unselected()

        def densities(t: Array) -> list[Array]:
            (stability, cost), weight = proximal.minimise(size * t), self.teacher.aligned(cosine * t, sine**2)
            terms = [cost, stability < 0, envelope_slopes(proximal, own.step, size * t)[2] ** 2]
            return [*(weight * term for term in terms), fresh.aligned(cosine * t, sine**2) * self.loss(size * t)]

        everywhere = proximal.features.join(features_of(self.loss)).join(Features(breaks=[proximal.zero]))
        features = self._features(everywhere, size, cosine, sine)
        cost, error, stiffness, test_loss = panel_average(densities, features=features, quadrature=quadrature)
        fields = at_angle(self.teacher, cosine, sine, quadrature)._replace(
            training_error=error,
            training_loss=cost,
            test_loss=test_loss,
            mean_squared_error=(1 - size * cosine) ** 2 + (size * sine) ** 2,
            field_norm=size,
        )
        return self._report(fields, order, own, stiffness, proximal.jumps)


class PenalisedRegressor(AbstractPenalised):
    """Real labels. M depends on y − h alone, so m̂ = V̂, and the coordinates are ln(√q̂/V̂) and ln V̂.

    A loss that is not convex can make V̂ negative, so for it V̂ + λ takes that place, as for labels ±1.
    """

    teacher: LinearTeacher
    weights: FreeWeights
    loss: AbstractLoss
    alpha: Array
    has_overlap: ClassVar[bool] = False

    def point_at(self, place: Vector) -> Vector:
        return place[::2]

    @property
    def _shift(self) -> Array | float:
        if self.loss.surely_convex:
            return 0.0
        return jnp.where(self.loss.convex, 0.0, self.weights.quadratic / self._greatest_variance)

    def _guess(self) -> Vector:
        return jnp.stack([-jnp.log(self.alpha) / 2, jnp.log(self.alpha)])

    def start(self, quadrature: Quadrature) -> Vector:
        point = super().start(quadrature)
        if self.loss.surely_convex:
            return point
        return point + jnp.log1p(self._shift * jnp.exp(-point[1])) * jnp.array([-1.0, 1.0])

    def _cavity(self, point: Vector, ridge: Array, shift: Array | float) -> Cavity:
        curvature = jnp.exp(point[1]) - shift
        return Cavity(ridge, curvature, jnp.float64(0.0), jnp.exp(2 * jnp.sum(point)), jnp.float64(1.0))

    def _proximal(self, own: Response, log_gain: ArrayLike) -> ProximalMap:
        widest = jnp.sqrt(own.distance + jnp.max(self.teacher.label_rule()[1]))
        return self.loss.within(REACH * widest).proximal(jnp.log(own.step) + log_gain)

    def _forces(
        self, own: Response, log_gain: ArrayLike, quadrature: Quadrature, *, costs: bool = False
    ) -> list[Array]:
        """The examples' q̂ and V̂, and their cost if that is asked for."""
        proximal = self._proximal(own, log_gain)

        def gradient(residual: Array, variance: Array) -> list[Array]:
            along_step, along_field, _ = envelope_slopes(proximal, own.step, residual)
            cost = [proximal.minimise(residual)[1]] if costs else []
            return [-2 * along_step, along_field * residual / variance, *cost]  # M″, integrated by parts

        means = over_residuals(gradient, self.teacher, own.distance, proximal.features, quadrature)
        return [self.alpha * mean for mean in means]

    def _residual_at(self, point: Vector, ridge: Ridge, quadrature: Quadrature) -> Vector:
        own = respond(self._cavity(point, ridge.strength, 0.0), self.weights, quadrature)
        noise, curvature = self._forces(own, ridge.log_gain, quadrature)
        return jnp.stack([jnp.log(noise) / 2 - point[1], jnp.log(curvature)]) - point

    def _terrain(self, point: Vector, quadrature: Quadrature) -> Terrain:
        ridge, log_gain = self._ridge(point)
        cavity = self._cavity(point, ridge, self._shift)
        near, own = (respond(cavity.about(centre), self.weights, quadrature) for centre in (1.0, 0.0))
        noise, curvature, cost = self._forces(near, log_gain, quadrature, costs=True)
        for_size = jnp.arcsinh((cavity.curvature - curvature) * jnp.exp(-point[1]))
        residual = jnp.stack([for_size, 0.0, jnp.log(noise) / 2 - jnp.sum(point)])
        return Terrain(residual, cost + own.penalty + near.step * (noise - cavity.noise) / 2)

    def residual(self, point: Vector, quadrature: Quadrature) -> Vector:
        if self.loss.surely_convex:
            return super().residual(point, quadrature)
        for_size, _, for_step = self._terrain(point, quadrature).residual
        for_stiffness = jnp.log1p(-jnp.sinh(jnp.where(self.loss.convex, for_size, 0.0)))
        return jnp.where(self.loss.convex, jnp.stack([for_step, for_stiffness]), jnp.stack([for_size, for_step]))

    def observables(self, order: Vector, quadrature: Quadrature) -> Observables:
        ridge, log_gain = self._ridge(order)
        cavity = self._cavity(order, ridge, self._shift)
        near, own = (respond(cavity.about(centre), self.weights, quadrature) for centre in (1.0, 0.0))
        proximal = self._proximal(near, log_gain)

        def densities(residual: Array, _: Array) -> list[Array]:
            left, cost = proximal.minimise(residual)
            return [cost, left**2, envelope_slopes(proximal, near.step, residual)[2] ** 2, self.loss(residual)]

        features = proximal.features.join(features_of(self.loss))
        cost, error, stiffness, test_loss = over_residuals(densities, self.teacher, near.distance, features, quadrature)
        fields = squared_errors(self.teacher, near.distance)._replace(
            training_error=error,
            training_loss=cost,
            test_loss=test_loss,
            teacher_overlap=own.overlap / jnp.sqrt(own.distance),
            field_norm=jnp.sqrt(own.distance),
        )
        return self._report(fields, order, own, stiffness, proximal.jumps)


class Unfitted(AbstractKnownState):
    """The student J = 0, who has seen no example."""

    teacher: AbstractTeacher
    loss: AbstractLoss

    def observables(self, order: Vector, quadrature: Quadrature) -> Observables:
        zero, one, loss, teacher = jnp.float64(0.0), jnp.float64(1.0), self.loss, self.teacher
        real = isinstance(teacher, LinearTeacher)
        fields = squared_errors(teacher, one) if real else at_angle(teacher, zero, one, quadrature)
        fields = fields._replace(teacher_overlap=0.0, norm=0.0, field_norm=0.0, mean_squared_error=1.0, replicon=1.0)
        test_loss = (
            over_residuals(lambda r, _: [loss(r)], teacher, one, features_of(loss), quadrature)[0]
            if real
            else loss(zero)
        )
        return fields._replace(self_overlap=1.0, training_error=0.0, energy=0.0, test_loss=test_loss)
