"""The built-in potentials. All are convex, and bring their proximal maps in closed form."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.control import choose
from jaxreplica.models.free_weights import FreeWeights
from jaxreplica.models.parameters import number
from jaxreplica.models.potentials import AbstractPotential, check_free_norm
from jaxreplica.models.rules import AbstractLoss, AbstractRule, Minimum, Thermal
from jaxreplica.models.teachers import AbstractTeacher, LinearTeacher
from jaxreplica.models.weights import AbstractWeightSpace, Ising
from jaxreplica.numerics import Features, Quadrature, Step, ndtr
from jaxreplica.numerics.kinks import FAR
from jaxreplica.numerics.proximal import ProximalMap, Wells, shares_of_step
from jaxreplica.numerics.special import log1p_deficit


class _AbstractConvex(AbstractPotential):
    def wells(self, log_step: Array) -> Wells:
        ends, proximal = jnp.stack([-FAR, *self.breaks(), FAR]), self.proximal(log_step)
        return Wells(ends[:-1], ends[1:], lambda mean: proximal.minimise(mean)[0][..., None])


def _half_line(margin: Array) -> Minimum:
    return Minimum(margin, jnp.float64(jnp.inf), jnp.float64(0.0), jnp.asarray(True))


def _step(log_step: Array) -> Array:
    """x, for a break whose exact place no longer matters once it is far outside the measure."""
    return jnp.exp(jnp.minimum(log_step, 100.0))


class Hebb(_AbstractConvex):
    """V = −Δ, whose minimum is the sum of the examples."""

    temperature: Array | None = number("temperature")
    data_models: ClassVar[tuple[str, ...]] = ("cluster_variance",)  # an intercept would fall for ever

    def check(self, teacher: AbstractTeacher, weights: AbstractWeightSpace) -> None:
        check_free_norm(self, teacher, weights)
        if isinstance(weights, FreeWeights) and weights.ridge is None and weights.lasso is not None:
            raise ValueError("Hebb's cost with a lasso alone is unbounded below: add a ridge")
        if isinstance(weights, Ising) and self.temperature is None:
            raise ValueError(
                "Hebb's rule leaves Ising weights independent, so they never freeze and their ground state has no "
                "theory here: give a small positive temperature"
            )

    @property
    def knows_its_limit(self) -> bool:
        return True  # the ridge only scales the student

    @property
    def quadratic(self) -> bool:
        return True

    def __call__(self, stability: ArrayLike) -> Array:
        return -jnp.asarray(stability)

    def proximal(self, log_step: Array) -> ProximalMap:
        step = jnp.exp(log_step)
        return ProximalMap(
            lambda h: (h + step, self(h + step)), Features(), -step, exact_move=lambda h: jnp.full_like(h, step)
        )

    def least(self) -> None:
        return None


class Hinge(_AbstractConvex):
    """V = (κ − Δ)₊, the cost of the perceptron rule."""

    temperature: Array | None = number("temperature")
    margin: Array = number("margin", 1.0)

    def __call__(self, stability: ArrayLike) -> Array:
        return jnp.where(stability < self.margin, self.margin - stability, 0.0)

    def breaks(self) -> list[Array]:
        return [self.margin]

    def proximal(self, log_step: Array) -> ProximalMap:
        step, margin = _step(log_step), self.margin

        def minimise(field: Array) -> tuple[Array, Array]:
            stability = jnp.where(field > margin, field, jnp.where(field > margin - step, margin, field + step))
            return stability, self(stability)

        def move(field: Array) -> Array:
            return jnp.where(field > margin, 0.0, jnp.where(field > margin - step, margin - field, step))

        zero = jnp.where(margin >= 0, -step, 0.0)
        return ProximalMap(minimise, Features(breaks=[margin - step, margin]), zero, exact_move=move)

    def moved(self, origin: Array) -> "Hinge":
        return eqx.tree_at(lambda own: own.margin, self, self.margin - origin)

    def least(self) -> Minimum:
        return _half_line(self.margin)


def _pulled(margin: Array, field: Array, log_step: Array) -> tuple[Array, Array]:
    """The minimiser for V = ½(κ − Δ)², and V there."""
    shortfall = (margin - field) * jax.nn.sigmoid(-log_step)
    return jax.nn.sigmoid(-log_step) * field + jax.nn.sigmoid(log_step) * margin, shortfall**2 / 2


class SquaredHinge(_AbstractConvex):
    """V = ½(κ − Δ)₊², the cost of the AdaTron rule."""

    temperature: Array | None = number("temperature")
    margin: Array = number("margin", 1.0)

    def __call__(self, stability: ArrayLike) -> Array:
        return jnp.where(stability < self.margin, self.margin - stability, 0.0) ** 2 / 2

    def breaks(self) -> list[Array]:
        return [self.margin]

    def proximal(self, log_step: Array) -> ProximalMap:
        def minimise(field: Array) -> tuple[Array, Array]:
            stability, cost = _pulled(self.margin, field, log_step)
            return jnp.where(field < self.margin, stability, field), jnp.where(field < self.margin, cost, 0.0)

        def move(field: Array) -> Array:
            return jnp.where(field < self.margin, (self.margin - field) * shares_of_step(log_step)[0], 0.0)

        zero = jnp.where(self.margin >= 0, -_step(log_step) * self.margin, 0.0)
        return ProximalMap(minimise, Features(breaks=[self.margin]), zero, exact_move=move)

    def least(self) -> Minimum:
        return _half_line(self.margin)


class Square(_AbstractConvex):
    """V = ½(κ − Δ)²."""

    temperature: Array | None = number("temperature")
    margin: Array = number("margin", 1.0)

    @property
    def quadratic(self) -> bool:
        return True

    def __call__(self, stability: ArrayLike) -> Array:
        return (self.margin - stability) ** 2 / 2

    def proximal(self, log_step: Array) -> ProximalMap:
        return ProximalMap(
            lambda h: _pulled(self.margin, h, log_step),
            Features(),
            -_step(log_step) * self.margin,
            exact_move=lambda h: (self.margin - h) * shares_of_step(log_step)[0],
        )

    def thermal(self, variance: Array, quadrature: Quadrature) -> Thermal:
        """The inner integral is Gaussian: ln Z = −β(κ − m)²/2(1 + βv) − ½ ln(1 + βv)."""
        beta, margin = self.inverse_temperature, self.margin
        shrink = 1 / (1 + beta * variance)

        def log_partition(mean: Array, variance: Array) -> Array:
            return -(beta * (margin - mean) ** 2 / (1 + beta * variance) + jnp.log1p(beta * variance)) / 2

        edge = Step(-beta * variance * margin, jnp.sqrt(variance / shrink))

        def averages(mean: Array) -> tuple[Array, Array]:
            return (((margin - mean) * shrink) ** 2 + variance * shrink) / 2, ndtr((edge.centre - mean) / edge.width)

        def distortion(mean: Array) -> Array:
            return jnp.full_like(mean, log1p_deficit(-beta * variance * shrink) / 2)

        return Thermal(Features(), [edge], lambda _: log_partition, averages, least_force=0.0, distortion=distortion)

    def least(self) -> Minimum:
        return Minimum(self.margin, self.margin, jnp.float64(0.0), jnp.asarray(True))


@jax.custom_jvp
def _logistic_minimiser(field: Array, log_step: Array) -> tuple[Array, Array, Array, Array]:
    """The root Δ of Δ − h = x σ(−Δ), with Δ − h, σ(Δ) and σ(−Δ). The step x itself overflows at small α.

    The mirror h ↦ −h − x makes Δ positive. Then Δ − h is Wright's ω(ln x − h − c) for some c in [0, ln 2]. That gives
    Δ to 0.4, from where two steps of Halley's and one of Newton's reach the last digit, with no loop.
    """
    step, log_floored = jnp.exp(jnp.minimum(log_step, 700.0)), jnp.maximum(log_step, -300.0)
    mirrored, inverse, shrink = field < -step / 2, jnp.exp(-log_floored), jnp.exp(log_step - log_floored)
    field, level = jnp.where(mirrored, -field - step, field), log_step - 0.35
    far = (jnp.sqrt((level - field) ** 2 + 2) + jnp.abs(level - field)) / 2
    soft = jnp.where(level > field, far, 0.5 / far)
    root = jnp.maximum(field, level) + 0.5 / far - jnp.log(1 + soft) * soft / (2 + soft)

    def pull_at(root: Array) -> tuple[Array, Array, Array]:
        scaled = jnp.exp(log_floored - root)
        right = 1 / (1 + scaled * inverse)
        return shrink * scaled * right, right, scaled * inverse * right

    for _ in range(2):
        pull, right, wrong = pull_at(root)
        softness = 1 / (1 + pull * right)
        newton = (root - field - pull) * softness
        root -= newton / (1 - newton * (1 - softness) * (wrong - right) / 2)
    pull, right, wrong = pull_at(root)
    softness = 1 / (1 + pull * right)
    newton, move = (root - field - pull) * softness, pull * softness * (1 + (root - field) * right)
    root, right, wrong = root - newton, right * (1 - wrong * newton), wrong * (1 + right * newton)
    return choose(mirrored, (-root, step * right, wrong, right), (root, move, right, wrong))


@_logistic_minimiser.defjvp
def _logistic_minimiser_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[tuple, tuple]:
    _, move, right, wrong = found = _logistic_minimiser(*primals)
    softness = 1 / (1 + move * right)
    change, moved = softness * (tangents[0] + move * tangents[1]), softness * move * (tangents[1] - right * tangents[0])
    return found, (change, moved, right * wrong * change, -right * wrong * change)


class Logistic(_AbstractConvex):
    """V = ln(1 + e^−Δ)."""

    temperature: Array | None = number("temperature")

    def __call__(self, stability: ArrayLike) -> Array:
        return jax.nn.softplus(-jnp.asarray(stability))

    def proximal(self, log_step: Array) -> ProximalMap:
        def move(field: Array) -> Array:
            return _logistic_minimiser(field, log_step)[1]

        def minimise(field: Array) -> tuple[Array, Array]:
            stability = _logistic_minimiser(field, log_step)[0]
            return stability, self(stability)

        step = _step(log_step)
        features = Features([Step(-step, 1.0), Step(log_step.clip(0), 1.0)])
        return ProximalMap(minimise, features, -step / 2, exact_move=move)

    def least(self) -> None:
        return None


class LogisticLimit(AbstractLoss):
    """The logistic loss with a free norm. Unpenalised on separable examples, it has the direction of the hinge."""

    separates: Array

    @property
    def knows_its_limit(self) -> bool:
        return True

    def __call__(self, stability: ArrayLike) -> Array:
        return Logistic()(stability)

    def minimised(self, stability: Array) -> Array:
        return jnp.where(self.separates, Hinge()(stability), self(stability))

    def proximal(self, log_step: Array) -> ProximalMap:
        hard, soft = Hinge().proximal(log_step), Logistic().proximal(jnp.where(self.separates, 0.0, log_step))
        return ProximalMap(
            lambda field: choose(self.separates, hard.minimise(field), soft.minimise(field)),
            Features(soft.features.steps, [jnp.where(self.separates, place, -1e30) for place in hard.features.breaks]),
            jnp.where(self.separates, hard.zero, soft.zero),
            exact_move=lambda field: jnp.where(self.separates, hard.move(field), soft.move(field)),
        )

    def least(self) -> None:
        return None


class AbstractResidualLoss(AbstractRule, AbstractLoss):
    """A convex cost of the residual r = y − λ, least at 0."""

    data_models: ClassVar[tuple[str, ...]] = ("intercept",)  # cost and noise are even, so it stays at 0

    def check(self, teacher: AbstractTeacher, weights: AbstractWeightSpace) -> None:
        if not (isinstance(teacher, LinearTeacher) and isinstance(weights, FreeWeights)):
            raise ValueError(f"the rule {type(self).__name__} fits real labels: it needs LinearTeacher and FreeWeights")

    def least(self) -> Minimum:
        zero = jnp.float64(0.0)
        return Minimum(zero, zero, zero, jnp.asarray(True))

    def _clipped(self, log_step: Array, pull: Array | float, keep: Array | float, slope: Array | float) -> ProximalMap:
        """Move by `pull` of the way to 0, which leaves `keep`, but no further than x · `slope`."""
        farthest = jnp.exp(log_step) * slope
        edge = farthest / pull

        def move(field: Array) -> Array:
            return jnp.where(field > edge, -farthest, jnp.where(field < -edge, farthest, -pull * field))

        def minimise(field: Array) -> tuple[Array, Array]:
            residual = jnp.where(jnp.abs(field) > edge, field + move(field), keep * field)
            return residual, self(residual)

        return ProximalMap(minimise, Features(breaks=[-edge, edge]), exact_move=move)


class SquaredResidual(AbstractResidualLoss):
    """V = r²/2."""

    def __call__(self, stability: Array) -> Array:
        return stability**2 / 2

    def proximal(self, log_step: Array) -> ProximalMap:
        pull, keep = shares_of_step(log_step)
        return ProximalMap(lambda h: (keep * h, self(keep * h)), Features(), exact_move=lambda h: -pull * h)


class AbsoluteResidual(AbstractResidualLoss):
    """V = |r|."""

    def __call__(self, stability: Array) -> Array:
        return jnp.abs(stability)

    def breaks(self) -> list[float]:
        return [0.0]

    def proximal(self, log_step: Array) -> ProximalMap:
        return self._clipped(log_step, 1.0, 0.0, 1.0)


class HuberResidual(AbstractResidualLoss):
    """V = r²/2 for |r| < δ, and δ(|r| − δ/2) beyond."""

    huber_width: Array = number("huber_width", 1.0)

    def __call__(self, stability: Array) -> Array:
        size, width = jnp.abs(stability), self.huber_width
        return jnp.where(size < width, stability**2 / 2, width * (size - width / 2))

    def breaks(self) -> list[Array]:
        return [-self.huber_width, self.huber_width]

    def proximal(self, log_step: Array) -> ProximalMap:
        return self._clipped(log_step, *shares_of_step(log_step), self.huber_width)
