"""Students whose norm is free, trained on the host one by one: by Newton's method, or as the posterior's mean."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica.models import AbstractTeacher, Model, Potential, Prior
from jaxreplica.models.losses import Hebb, Hinge, Logistic
from jaxreplica.models.outputs import INTERCEPT
from jaxreplica.models.rules import Bayes, MaxStability
from jaxreplica.numerics.price import slope, with_slope
from jaxreplica.numerics.status import Status
from jaxreplica.simulation.classical import most_stable
from jaxreplica.simulation.measurement import FreeMeasurement, arguments_of, status_of
from jaxreplica.simulation.potentials import Cost
from jaxreplica.simulation.realizations import TrainingSet

_DAMPING = 0.5
_SETTLED = 1e-7
_SHAKE = 0.1
_LEAST_VARIANCE = 1e-20
Learner = Callable[[TrainingSet], dict[str, Any]]
Channel = Callable[[np.ndarray, np.ndarray, float], np.ndarray]
"""From labels and the mean and variance of their fields to the first two derivatives of ln Z* in that mean."""
_LEVELS = 10.0 ** -np.arange(10)  # of the corners' rounding, and of a penalty on its way down
_AT_ITS_LIMIT = 1e-2  # the most that the last tenfold fall of a vanishing penalty may move the student
_MOST_STEPS = 1000


class _Stage(NamedTuple):
    """One problem on the way: its penalties, its μ, and the relative length of the step at which it is solved."""

    ridge: float
    lasso: float
    rounding: float
    tolerance: float


class _Corners(NamedTuple):
    """Σ height · |x|, rounded. A `pull` is the running estimate of the slope of each rounded |x|."""

    x: np.ndarray
    height: np.ndarray | float
    rounding: float

    @property
    def radius(self) -> np.ndarray:
        return np.hypot(self.x, self.rounding)

    @property
    def excess(self) -> np.ndarray:
        """What rounding adds to each, written without a subtraction."""
        return self.height * self.rounding**2 / (self.radius + np.abs(self.x))

    @property
    def excess_slope(self) -> np.ndarray:
        return -np.sign(self.x) * self.excess / self.radius

    def stiffness(self, pull: np.ndarray) -> np.ndarray:
        radius = self.radius
        return (self.rounding**2 / (radius + np.abs(self.x)) + (np.abs(self.x) - pull * self.x)) / radius**2

    def pull_after(self, pull: np.ndarray, change: np.ndarray) -> np.ndarray:
        return np.clip(self.x / self.radius + self.stiffness(pull) * change, -1, 1)


class _Minimiser:
    """The minimum of Σ V(A J + b) + ridge · J²/2 + lasso · |J|, by a primal-dual Newton method that starts at J = 0.

    Every corner |x|, of V or of the lasso, is rounded to √(x² + μ²), and μ is lowered in stages. The corner's slope is
    carried as an unknown of its own, which lets a few steps serve each stage however sharp the corner has become.
    Only the first `penalised` weights bear a penalty.
    """

    def __init__(self, matrix: np.ndarray, offset: np.ndarray | float, cost: Cost, limit: int, penalised: int) -> None:
        self.matrix, self.offset, self.cost, self.limit = matrix, offset, cost, limit
        self.weights, self.steps = np.zeros(matrix.shape[1]), 0
        self._held = 1.0 * (np.arange(self.weights.size) < penalised)
        self._pulls = np.zeros((cost.corners.size, len(matrix))), np.zeros_like(self.weights)

    def _evaluate(self, weights: np.ndarray, stage: _Stage) -> tuple[float, float, np.ndarray, _Corners, _Corners]:
        """The rounded energy, the size of its terms, V with its derivatives, and the corners of V and of the lasso."""
        places = self.cost.off_corners(self.matrix @ weights + self.offset)
        table = self.cost(places)
        own = _Corners(places - self.cost.corners[:, None], self.cost.rises[:, None] / 2, stage.rounding)
        lasso = _Corners(weights, stage.lasso, stage.rounding)
        rest = own.excess.sum() + stage.lasso * (self._held * lasso.radius).sum()
        rest += stage.ridge * self._held * weights @ weights / 2
        return table[0].sum() + rest, np.abs(table[0]).sum() + np.abs(table[1]).sum() + rest, table, own, lasso

    def _direction(self, gradient: np.ndarray, curvatures: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        """Newton's step. If the Hessian is not positive, V's concave parts are left out, and then a shift is added."""
        from scipy.linalg import LinAlgError, cho_factor, cho_solve

        def gram(factors: np.ndarray) -> np.ndarray:
            rows = self.matrix[factors > 0] * np.sqrt(factors[factors > 0, None])
            return rows.T @ rows

        convex = gram(curvatures) + np.diag(diagonal)
        shifted = (convex + np.diag(np.diag(convex) * shift + 1e-30) for shift in (0.0, 1e-13, 1e-8))
        for hessians in ([convex - gram(-curvatures)] if (curvatures < 0).any() else [], shifted):
            for hessian in hessians:
                try:
                    return -cho_solve(cho_factor(hessian, check_finite=False), gradient, check_finite=False)
                except LinAlgError:
                    continue
        return np.full_like(gradient, np.nan)

    def settle(self, stage: _Stage) -> bool:
        """Go to the minimum of one stage, and say whether it was reached."""
        state = self._evaluate(self.weights, stage)
        while self.steps < self.limit:
            self.steps += 1
            (energy, size, (_, slopes, curvatures), own, lasso), weights = state, self.weights
            gradient = (slopes + own.excess_slope.sum(0)) @ self.matrix
            gradient += self._held * (stage.ridge * weights + stage.lasso * weights / lasso.radius)
            step = self._direction(
                gradient,
                curvatures + (own.height * own.stiffness(self._pulls[0])).sum(0),
                self._held * (stage.ridge + stage.lasso * lasso.stiffness(self._pulls[1])),
            )
            for share in 0.5 ** np.arange(60):
                state = self._evaluate(weights + share * step, stage)
                if state[0] <= energy + 1e-4 * share * (gradient @ step) + 1e-15 * size:
                    break
            else:
                return False
            self.weights = weights + share * step
            self._pulls = own.pull_after(self._pulls[0], self.matrix @ step), lasso.pull_after(self._pulls[1], step)
            # A corner that the weights are about to leave shortens the step too, so its slope must have settled.
            corners = [state[3], state[4]] if stage.lasso else [state[3]]
            lag = max(
                np.abs(c.x / c.radius - pull).max(initial=0) for c, pull in zip(corners, self._pulls, strict=False)
            )
            if np.linalg.norm(step) <= stage.tolerance * (np.linalg.norm(self.weights) + 1e-6) and lag < 0.1:
                return True
        return False


def _scores(offsets: np.ndarray, shares: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The first two derivatives of the log density of a mixture of Gaussians, at these distances from their means."""
    with np.errstate(divide="ignore"):
        logs = np.log(shares) - (offsets**2 / variances + np.log(variances)) / 2
    odds = np.exp(logs - logs.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    pulls = -offsets / variances
    first = (odds * pulls).sum(axis=1)
    return np.stack([first, (odds * ((pulls - first[:, None]) ** 2 - 1 / variances)).sum(axis=1)])


@eqx.filter_jit
def _binary_scores(teacher: AbstractTeacher, labels: Array, means: Array, variance: Array) -> Array:
    def evidence(mean: Array) -> Array:
        if teacher.symmetric:
            return teacher.evidence(labels * mean, variance)
        return jnp.log(jnp.where(labels > 0, *(teacher.likelihood(y, mean, variance) for y in (1, -1))) + 1e-100)

    return jnp.stack(with_slope(slope(evidence))(means))


@eqx.filter_jit
def _real_scores(teacher: Any, labels: Any, means: Any, variance: Any) -> Array:
    return jnp.stack(with_slope(slope(lambda mean: teacher.log_likelihood(labels, mean, variance)))(means))


def _channel_of(teacher: Any) -> Channel:
    """What a label says of its field."""
    if teacher.nonlinear:
        return lambda labels, means, variance: np.asarray(_real_scores(teacher, labels, means, np.asarray(variance)))
    if not teacher.real_labels:
        return lambda labels, means, variance: np.asarray(_binary_scores(teacher, labels, means, np.asarray(variance)))  # pyright: ignore
    shares, noises = map(np.asarray, teacher.label_rule())
    return lambda labels, means, variance: _scores((means - labels)[:, None], shares, noises + variance)


def _pass_messages(
    data: TrainingSet, prior: Prior, channel: Channel, limit: int, shake: float = 0.0
) -> tuple[np.ndarray, bool, int]:
    """Generalised approximate message passing: its estimate, whether that settled, and the number of iterations."""
    inputs, (count, dimension) = data.inputs, data.inputs.shape
    shares, means = np.asarray(prior.shares), np.asarray(prior.means) * data.scale
    variances = np.asarray(prior.variances) * data.scale**2
    estimate = anchor = np.full(dimension, shares @ means)
    variance, forces = shares @ (variances + means**2) - estimate[0] ** 2, np.zeros(count)
    estimate = anchor = estimate + shake * np.random.default_rng(0).normal(size=dimension)
    for iteration in range(1, limit + 1):
        variance = max(variance, _LEAST_VARIANCE)
        first, second = channel(data.labels, inputs @ estimate - variance * forces, variance)
        forces, anchor = forces + _DAMPING * (first - forces), anchor + _DAMPING * (estimate - anchor)
        # The two are equal on average, but only the second is always positive.
        noise = dimension / (-second.sum() if second.sum() < 0 else first @ first + 1e-100)
        observed = anchor + noise * (forces @ inputs)
        pull, bend = _scores(observed[:, None] - means, shares, variances + noise)
        previous, estimate = estimate, observed + noise * pull
        posterior_variance = noise * np.mean(1 + noise * bend)
        variance += _DAMPING * (posterior_variance - variance)
        change = np.sqrt(np.mean((estimate - previous) ** 2 + (estimate - anchor) ** 2))
        # Once discrete weights are certain no example exerts a force, and going on would forget them.
        if not change > _SETTLED or (posterior_variance < _SETTLED**2 and noise < 1):
            return estimate, bool(np.isfinite(change)), iteration
    return estimate, False, limit


def _prior_of(model: Any) -> Prior:
    return model.weights.teacher_prior if model.weights.free else Prior()


def suitable(model: Any) -> tuple[str, ...]:
    """The algorithms that suit a model with free weights, an intercept or clusters, the default first."""
    if not isinstance(model.rule, Bayes):
        return ("nearest-points",) if isinstance(model.rule, MaxStability) else ("newton",)
    if (teacher := model.teacher).clustered:
        return ("posterior-mean",)
    if teacher.nonlinear:
        return ("message-passing",)
    prior = _prior_of(model)
    mixtures = (prior.shares, teacher.label_rule()[0]) if teacher.real_labels else ()
    gaussian = bool(mixtures) and all(np.count_nonzero(shares) == 1 for shares in mixtures)
    return ("posterior-mean",) * gaussian + ("message-passing",)


def _if_taught(learn: Learner) -> Learner:
    # A sparse prior can draw a teacher whose weights are all 0, and who has no field.
    return lambda data: learn(data) if math.isfinite(data.scale) else {"status": Status.NOT_FINITE}


def _stages(ridge: float, lasso: float, strong: float, *, cornered: bool) -> Iterator[_Stage]:
    """From a `strong` ridge and round corners down to the given penalties."""
    while strong > max(ridge, lasso, _LEVELS[3]):
        yield _Stage(strong, lasso, 1.0 if strong > 1 else strong, 1e-3)
        strong /= 3
    for level in _LEVELS[(strong or 1.0) >= _LEVELS]:
        if cornered or lasso or level > ridge:
            held = level > max(ridge, lasso)
            penalties = (ridge, level) if held and lasso else (level, lasso) if held else (ridge, lasso)
            yield _Stage(*penalties, level, 1e-2 if level > _LEVELS[-1] else 1e-4)
    yield _Stage(ridge, lasso, _LEVELS[-1] / 10, 1e-7)


def newton(model: Model, limit: int) -> Learner:
    """The minimum of the penalised loss. A user's potential is followed down from a strong ridge, as in the theory."""
    measure, cost = FreeMeasurement(model), Cost(model.rule)
    space: Any = model.weights
    given = ridge, lasso = tuple(0.0 if part is None else float(part) for part in (space.ridge, space.lasso))
    if vanishing := not any(given):
        least = _LEVELS[-1] / 10
        ridge, lasso = (0.0, least) if space.ridge is None and space.lasso is not None else (least, 0.0)
    hinge = Cost(Hinge()) if vanishing and isinstance(model.rule, Logistic) else cost

    def learn(data: TrainingSet) -> dict[str, Any]:
        matrix, offset = arguments_of(model, data)
        dimension = data.teacher.size
        # Unpenalised, these two losses send the norm to infinity: along the sum of the examples, or of the hinge's.
        falls = vanishing and isinstance(model.rule, Hebb)
        escapes = falls or (hinge is not cost and most_stable(matrix)[1] > 0)
        minimiser = _Minimiser(matrix, offset, hinge if escapes else cost, min(limit, _MOST_STEPS), dimension)
        strong = 30 * sum(matrix.shape) * data.deviations.max() ** 2 * isinstance(model.rule, Potential)
        *path, last = _stages(1.0 if falls else ridge, lasso, strong, cornered=bool(minimiser.cost.corners.size))
        with np.errstate(all="ignore"):
            settled, before = all(map(minimiser.settle, path)), minimiser.weights
            status, weights = status_of(settled and minimiser.settle(last)), minimiser.weights
            drifts = np.linalg.norm(weights - before) > _AT_ITS_LIMIT * np.linalg.norm(weights)
            if not np.abs(weights).max() < 1e100 or (vanishing and not falls and settled and drifts):
                status = Status.NOT_FINITE
            student, weights = weights, weights[:dimension]
            if (lasso or (model.intercept and cost.corners.size)) and np.abs(weights).max() < 1e-7:
                weights *= 0  # all that is left is the rounding of the corners
            fields = measure(data, student, cost)
            penalty = given[0] * np.mean(weights**2) / 2 + given[1] * np.mean(np.abs(weights))
        if escapes:
            fields |= {
                key: fields[key] * math.inf for key in ("norm", "mean_squared_error", INTERCEPT) if key in fields
            }
            fields |= {"training_loss": -math.inf if falls else 0.0}
            fields |= {"test_loss": math.copysign(math.inf, fields["test_loss"])}
        energy = fields["training_loss"] * len(matrix) / weights.size + penalty
        return fields | {"self_overlap": 1.0, "energy": energy, "status": status, "iterations": minimiser.steps}

    return _if_taught(learn)


def nearest_points(model: Model, limit: int) -> Learner:
    """The most stable student. With an intercept it joins the nearest points of the two classes' convex hulls."""
    measure = FreeMeasurement(model)

    def learn(data: TrainingSet) -> dict[str, Any]:
        matrix, dimension = arguments_of(model, data)[0], data.teacher.size
        # The weight of so large an input costs no norm to speak of.
        scales = np.where(np.arange(matrix.shape[1]) < dimension, 1.0, 100 * np.linalg.norm(data.deviations))
        student, margin = most_stable(matrix * scales)
        if not margin > 0:
            return {"status": Status.NO_SUCH_STUDENT}
        student *= scales / np.sqrt(np.mean(student[:dimension] ** 2))
        known = {"training_error": 0.0, "self_overlap": 1.0, "mean_squared_error": math.nan, "status": Status.CONVERGED}
        return measure(data, student) | known | {"achieved_margin": np.min(matrix @ student)}

    return _if_taught(learn)


def _estimator(model: Model, estimate: Callable[[TrainingSet], tuple[np.ndarray, bool, int]]) -> Learner:
    """The Bayes rule knows where the likelier label changes. On the sphere its student is scaled to the norm 1."""
    measure, teacher = FreeMeasurement(model), model.teacher
    free = model.weights.free or teacher.real_labels
    intercept = [-float(teacher.boundary() * teacher.input_deviation)] if model.intercept and model.by_label else []

    def learn(data: TrainingSet) -> dict[str, Any]:
        with np.errstate(all="ignore"):
            weights, settled, iterations = estimate(data)
            norm = np.sqrt(np.mean(weights**2))
            fields = measure(data, np.append(weights, intercept) / (1.0 if free else norm))
        fields |= {} if free else {"mean_squared_error": math.nan}
        return fields | {"self_overlap": norm**2, "status": status_of(settled), "iterations": iterations}

    return _if_taught(learn)


def _mean_of_clusters(data: TrainingSet, prior: Prior) -> tuple[np.ndarray, bool, int]:
    """Σ y ξ shows each weight through Gaussian noise."""
    (count, dimension), (shares, means, variances) = data.inputs.shape, map(np.asarray, jax.tree.leaves(prior))
    observed, noise = data.labels @ data.inputs * dimension / count, (data.deviations[0] * dimension) ** 2 / count
    pull, _ = _scores(observed[:, None] - means * data.scale, shares, variances * data.scale**2 + noise)
    return observed + noise * pull, True, 0


def posterior_mean(model: Any, limit: int) -> Learner:
    """The exact mean, for clusters, or where both prior and noise are Gaussian."""
    if model.teacher.clustered:
        return _estimator(model, functools.partial(_mean_of_clusters, prior=_prior_of(model)))
    prior, noise = model.weights.teacher_prior, float(model.teacher.noise_variance)
    mean, variance = float(prior.shares @ prior.means), float(prior.shares @ prior.variances)

    def estimate(data: TrainingSet) -> tuple[np.ndarray, bool, int]:
        start = np.full(data.teacher.size, mean * data.scale)
        left, singular, right = np.linalg.svd(data.inputs, full_matrices=False)
        spread = variance * data.scale**2 * (singular > 1e-12)
        gains = spread * singular / (spread * singular**2 + noise + 1e-300)
        return start + (gains * ((data.labels - data.inputs @ start) @ left)) @ right, True, 0

    return _estimator(model, estimate)


def message_passing(model: Any, limit: int) -> Learner:
    """It starts from the prior, so where there are several states it reaches the uninformed one."""
    prior, channel = _prior_of(model), _channel_of(model.teacher)

    def estimate(data: TrainingSet) -> tuple[np.ndarray, bool, int]:
        if not model.teacher.nonlinear:
            return _pass_messages(data, prior, channel, limit)
        # Labels that hide the teacher's sign make 0 a fixed point, and leave the student's sign to chance.
        weights, settled, iterations = _pass_messages(data, prior, channel, min(limit, 2 * _MOST_STEPS), _SHAKE)
        pulls = (channel(data.labels, np.full_like(data.labels, side), 0.5)[0] * side for side in (0.7, -0.7))
        return weights * (-1 if np.allclose(*pulls) and weights @ data.teacher < 0 else 1), settled, iterations

    return _estimator(model, estimate)
