"""Online learning as N → ∞, where the overlaps follow ordinary differential equations in α.

A perceptron has the step f = F/√Q at the field t = λ/√Q. With ⟨·⟩ = Σ_y ∫Dt and Z* = Z*(y; Rt, 1 − R²),

d atanh R/dα = ℓ ⟨f ∂_m Z*⟩ − ℓ² R ⟨f² Z*⟩/2(1 − R²),      d ln √Q/dα = ℓ ⟨f t Z*⟩ + ℓ² ⟨f² Z*⟩/2.

A soft committee's mean step is −ℓ ∂ε/∂J, and its fluctuations add ℓ² ⟨δ_i δ_j⟩ to dQ_ij/dα (Saad and Solla 1995).
"""

import abc
from collections.abc import Sequence
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxreplica.models import Model, SignTeacher
from jaxreplica.models.online import AbstractOnline, AbstractOnlinePerceptron, Progress, SoftCommittee
from jaxreplica.models.teachers import AbstractTeacher, LinearTeacher
from jaxreplica.numerics import Features, Quadrature, gaussian_average
from jaxreplica.numerics.flows import AbstractSystem, flow
from jaxreplica.numerics.kinks import FAR, find_kinks
from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.quadrature import panel_average
from jaxreplica.saddle.ansatz import AbstractAnsatz, Plan, Point, Regime
from jaxreplica.saddle.linear import Vector
from jaxreplica.saddle.newton import Solver
from jaxreplica.saddle.solution import Observables
from jaxreplica.saddle.theory import AbstractCoordinates, AbstractKnownState
from jaxreplica.theory.coordinates import angle
from jaxreplica.theory.errors import at_angle

_STEP_ERROR = 2e-3  # in units of the solver's tolerance, at the fineness 1
_LATEST = 1e6  # the α up to which a schedule is searched for jumps
_NO_ERROR = 1e-13  # a soft committee's ε is a difference of terms of order 1


class _AbstractDynamics(AbstractSystem):
    """The overlaps of a student, on a clock that shows α but for infinitesimal moves of the schedule's jumps.

    On that clock the jumps stand still, so the variational equations give the derivatives in their places too.

    Attributes:
        teacher: The source of labels.
        rule: The student's.
        jumps: 0, the α at which the schedule may jump, and a far end.
        marks: The same without derivatives, and then the places where the schedule changes quickly.
        quadrature: That of the averages over an example.
    """

    teacher: Any
    rule: Any
    jumps: Array
    marks: Array
    quadrature: Quadrature

    @abc.abstractmethod
    def moments(self, state: Vector) -> tuple[Vector, Vector]:
        """The terms of the state's rate that are linear and quadratic in ℓ."""

    @abc.abstractmethod
    def observables(self, state: Vector, quadrature: Quadrature) -> Observables:
        """The fields of a state."""

    def named(self, state: Vector) -> dict[str, Array]:
        """Its further order parameters."""
        return {}

    @property
    def stops(self) -> Array:
        return jnp.delete(self.marks, np.array([0, self.jumps.size - 1]))

    def clock(self, alpha: Array) -> Array:
        """What the clock shows at this α."""
        return alpha + _between(alpha, self.jumps, self.marks[: self.jumps.size] - self.jumps)

    def rate(self, time: Array, state: Vector) -> Vector:
        still = self.marks[: self.jumps.size]
        alpha, pace = with_slope(lambda time: time + _between(time, still, self.jumps - still))(time)
        learning_rate, (drift, diffusion) = self.rule.learning_rate(alpha), self.moments(state)
        return pace * learning_rate * (drift + learning_rate * diffusion)


def _between(time: Array, places: Array, values: Array) -> Array | float:
    """Linear interpolation, which without a jump is 0."""
    return jnp.interp(time, places, values) if places.size > 2 else 0.0


class _Perceptron(_AbstractDynamics):
    """The state is atanh R and ln √Q."""

    teacher: AbstractTeacher
    rule: AbstractOnlinePerceptron

    def start(self) -> Vector:
        return jnp.stack([jnp.arctanh(self.rule.initial_overlap), jnp.log(self.rule.initial_norm)])

    def moments(self, state: Vector) -> tuple[Vector, Vector]:
        teacher, progress = self.teacher, Progress(*angle(state[0]), jnp.exp(state[1]))
        overlap, variance = progress.cosine, progress.sine**2

        def densities(t: Array, label: int, likelihood: Any) -> list[Array]:
            (weight, signal), step = with_slope(likelihood)(overlap * t), self.rule.step(teacher, t, label, progress)
            return [step * signal, step * t * weight, step**2 * weight]

        def of_both_labels(t: Array) -> list[Array]:
            each = (densities(t, y, lambda m, y=y: teacher.likelihood(y, m, variance)) for y in (1, -1))
            return [first + second for first, second in zip(*each, strict=True)]

        if (own := self.rule.features(teacher, progress)) is None:
            hints = Features(teacher.steps(variance)).scaled(overlap).steps
            averages = gaussian_average(of_both_labels, features=Features(hints), quadrature=self.quadrature)
        else:
            averages = panel_average(
                lambda t: densities(t, 1, lambda m: teacher.aligned(m, variance)),
                features=teacher.aligned_features(variance).scaled(overlap).join(own),
                quadrature=self.quadrature,
            )
        turn, stretch, spread = averages
        return jnp.stack([turn, stretch]), jnp.stack([-overlap / variance, 1.0]) * spread / 2

    def observables(self, state: Vector, quadrature: Quadrature) -> Observables:
        atanh_overlap, log_norm = state + self.rule.guard(self.teacher)
        fields = at_angle(self.teacher, *angle(atanh_overlap), quadrature)
        return fields._replace(norm=jnp.exp(log_norm), field_norm=jnp.exp(log_norm))


def _mean_square(covariance: Array, signs: np.ndarray) -> Array:
    """⟨(Σ_a s_a erf(x_a/√2))²⟩ for Gaussian fields x."""
    scales = lax.rsqrt(1 + jnp.diagonal(covariance))
    return 2 / jnp.pi * jnp.sum(np.outer(signs, signs) * jnp.arcsin(covariance * jnp.outer(scales, scales)))


def _with_derivative(covariance: Array, unit: Array) -> tuple[Array, Array]:
    """The activation's slope at one unit is a Gaussian. So it multiplies an average, and narrows the fields."""
    column = covariance[unit]
    return jnp.sqrt(2 / jnp.pi / (1 + column[unit])), covariance - jnp.outer(column, column) / (1 + column[unit])


class _Committee(_AbstractDynamics):
    """The state is the matrix (Q R), flattened."""

    teacher: LinearTeacher
    rule: SoftCommittee

    def start(self) -> Vector:
        own = self.rule.self_overlaps
        return jnp.hstack([(own + own.T) / 2, self.rule.teacher_overlaps]).ravel()

    def named(self, state: Vector) -> dict[str, Array]:
        rows = state.reshape(units := len(self.rule.self_overlaps), -1)
        return {"self_overlaps": rows[:, :units], "teacher_overlaps": rows[:, units:]}

    @property
    def _signs(self) -> np.ndarray:
        return np.repeat([1.0, -1.0], self.rule.teacher_overlaps.shape)

    def _covariance(self, own: Array, taught: Array) -> Array:
        return jnp.block([[(own + own.T) / 2, taught], [taught.T, jnp.eye(taught.shape[1])]])

    def _error(self, own: Array, taught: Array) -> Array:
        return _mean_square(self._covariance(own, taught), self._signs) / 2

    def moments(self, state: Vector) -> tuple[Vector, Vector]:
        own, taught = self.named(state).values()
        # The mean step of J is −∂ε/∂J = −2 (∂ε/∂Q) J − (∂ε/∂R) T.
        by_own, by_taught = jax.grad(self._error, (0, 1))(own, taught)
        half, covariance = -2 * by_own @ own - by_taught @ taught.T, self._covariance(own, taught)

        def fluctuation(first: Array, second: Array) -> Array:
            factor, narrowed = _with_derivative(covariance, first)
            other, narrowed = _with_derivative(narrowed, second)
            return factor * other * (_mean_square(narrowed, self._signs) + self.teacher.noise_variance)

        pairs, spread = tuple(map(jnp.asarray, np.triu_indices(len(own)))), jnp.zeros_like(own)
        values = jax.vmap(fluctuation)(*pairs)
        spread = spread.at[pairs].set(values).T.at[pairs].set(values)
        drift = jnp.hstack([half + half.T, -2 * by_own @ taught - by_taught])
        return drift.ravel(), jnp.hstack([spread, jnp.zeros_like(taught)]).ravel()

    def observables(self, state: Vector, quadrature: Quadrature) -> Observables:
        own, taught = self.named(state).values()
        error, norm = self._error(own, taught), jnp.sqrt(jnp.mean(jnp.diagonal(own)))
        error = jnp.where(error < _NO_ERROR, 0.0, error)
        return Observables(
            generalization_error=error,
            prediction_error=error + self.teacher.noise_variance / 2,
            mean_squared_error=2 * error,
            norm=norm,
            field_norm=norm,
        )


class _Trajectory(AbstractCoordinates):
    """Nothing is left to solve for: the order parameters are the state of the dynamics at α."""

    teacher: AbstractTeacher
    rule: AbstractOnline
    alpha: Array
    tolerance: float = eqx.field(static=True)

    def dynamics(self, quadrature: Quadrature, jumps: Array, centres: Array) -> _AbstractDynamics:
        jumps = jnp.concatenate([jnp.zeros(1), jumps, jnp.full(1, 2 * FAR)])
        marks = lax.stop_gradient(jnp.concatenate([jumps, centres]))
        kind: Any = _Committee if self.teacher.real_labels else _Perceptron
        return kind(self.teacher, self.rule, jumps, marks, quadrature)

    def order(self, point: Vector, quadrature: Quadrature) -> tuple[_AbstractDynamics, Vector]:
        fineness = jnp.asarray(quadrature.fineness, jnp.float64)
        kinks = find_kinks(self.rule.learning_rate, 0.0, _LATEST)
        dynamics = self.dynamics(Quadrature(fineness, quadrature.nodes), kinks.places, kinks.centres)
        last = jnp.max(kinks.places, initial=0.0)  # a search that ran out of room holds up to its last kink
        known = self.rule.learning_rate.schedule is None or self.alpha <= jnp.where(
            kinks.complete, _LATEST, jnp.where(last < FAR, last, 0.0)
        )
        tolerance = jnp.maximum(_STEP_ERROR * self.tolerance / jnp.where(fineness > 0, fineness, 1.0) ** 6, 1e-15)
        return dynamics, flow(dynamics, dynamics.clock(self.alpha), jnp.where((fineness > 0) & known, tolerance, 0.0))

    def named(self, order: tuple[_AbstractDynamics, Vector]) -> dict[str, Array]:
        return order[0].named(order[1])


class _Student(AbstractKnownState):
    """The student after αN steps."""

    trajectory: _Trajectory

    @property
    def coordinates(self) -> _Trajectory:
        return self.trajectory

    def observables(self, order: tuple[_AbstractDynamics, Vector], quadrature: Quadrature) -> Observables:
        return order[0].observables(order[1], quadrature)


def _no_phases() -> NoReturn:
    raise ValueError("online learning follows one smooth path in α, and has no phases or transitions: sweep it instead")


class Dynamics(AbstractAnsatz):
    """The theory of every online rule. It has no replicas."""

    def regimes(self, model: Model, alpha: Array, solver: Solver) -> Sequence[Regime]:
        rule: Any = model.rule
        # A plateau magnifies the errors of the steps, and a user's code may hide features from them.
        plain = type(model.teacher) is SignTeacher and not rule.has_users_code

        def build(model: Any, alpha: Array) -> _Student:
            return _Student(_Trajectory(model.teacher, model.rule, alpha, solver.tolerance))

        return [Regime(build, confirm=not plain, alone=True)]

    def plan(self, point: Point) -> Plan:
        return Plan(self.regimes(*point[:3]), capacities=_no_phases)

    def is_light(self, model: Model) -> bool:
        """The points of a tile share a solve, so tiles should be long."""
        return True

    def order_parameters_like(self, model: Any) -> dict[str, Any]:
        if not model.teacher.real_labels:
            return {}
        names = "self_overlaps", "teacher_overlaps"
        return {name: jax.ShapeDtypeStruct(getattr(model.rule, name).shape, jnp.float64) for name in names}
