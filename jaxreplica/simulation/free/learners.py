"""The algorithms for free weights, each as a function from one training set to its report."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxreplica.models import LinearTeacher, Model, Potential
from jaxreplica.models.losses import Hebb, Hinge, Logistic
from jaxreplica.models.rules import Bayes
from jaxreplica.numerics.status import Status
from jaxreplica.simulation.free.costs import Cost
from jaxreplica.simulation.free.grading import Grader, arguments_of
from jaxreplica.simulation.free.message_passing import channel_of, pass_messages
from jaxreplica.simulation.free.newton import Minimiser, Stage
from jaxreplica.simulation.free.training_sets import TrainingSet
from jaxreplica.simulation.learners import Course, Learner
from jaxreplica.simulation.separability import most_stable

_LEVELS = 10.0 ** -np.arange(10)  # of the corners' rounding, and of a penalty on its way down
_AT_ITS_LIMIT = 1e-2  # the most that the last tenfold fall of a vanishing penalty may move the student
_MOST_STEPS = 1000


def free_algorithms(model: Model) -> tuple[str, ...]:
    """The algorithms that suit a model with free weights, the default first."""
    if not isinstance(model.rule, Bayes):
        return ("newton",)
    teacher, prior = model.teacher, model.weights.teacher_prior  # pyright: ignore[reportAttributeAccessIssue]
    mixtures = (prior.shares, teacher.label_rule()[0]) if isinstance(teacher, LinearTeacher) else ()
    gaussian = bool(mixtures) and all(np.count_nonzero(shares) == 1 for shares in mixtures)
    return ("posterior-mean",) * gaussian + ("message-passing",)


def _if_taught(learn: Callable[[TrainingSet], dict[str, Any]]) -> Learner:
    # A sparse prior can draw a teacher whose weights are all 0, and who has no field.
    return lambda data: learn(data) if math.isfinite(data.scale) else {"status": Status.NOT_FINITE}


def _verdict(settled: bool) -> Status:
    return Status.CONVERGED if settled else Status.ITERATION_LIMIT


def _stages(ridge: float, lasso: float, strong: float, *, cornered: bool) -> Iterator[Stage]:
    """From a `strong` ridge and round corners down to the given penalties."""
    while strong > max(ridge, lasso, _LEVELS[3]):
        yield Stage(strong, lasso, 1.0 if strong > 1 else strong, 1e-3)
        strong /= 3
    for level in _LEVELS[(strong or 1.0) >= _LEVELS]:
        if cornered or lasso or level > ridge:
            held = level > max(ridge, lasso)
            penalties = (ridge, level) if held and lasso else (level, lasso) if held else (ridge, lasso)
            yield Stage(*penalties, level, 1e-2 if level > _LEVELS[-1] else 1e-4)
    yield Stage(ridge, lasso, _LEVELS[-1] / 10, 1e-7)


def newton(course: Course) -> Learner:
    """The minimum of the penalised loss. A user's potential is followed down from a strong ridge, as in the theory."""
    model, grade, cost, limit = course.model, Grader(course.model), Cost(course.rule), int(course.limit)
    space: Any = model.weights
    given = ridge, lasso = tuple(0.0 if part is None else float(part) for part in (space.ridge, space.lasso))
    if vanishing := not any(given):
        least = _LEVELS[-1] / 10
        ridge, lasso = (0.0, least) if space.ridge is None and space.lasso is not None else (least, 0.0)
    hinge = Cost(Hinge()) if vanishing and isinstance(course.rule, Logistic) else cost

    def learn(data: TrainingSet) -> dict[str, Any]:
        matrix, offset = arguments_of(model.teacher, data)
        # Unpenalised, these two losses send the norm to infinity: along the sum of the examples, or of the hinge's.
        falls = vanishing and isinstance(course.rule, Hebb)
        escapes = falls or (hinge is not cost and most_stable(matrix)[1] > 0)
        minimiser = Minimiser(matrix, offset, hinge if escapes else cost, min(limit, _MOST_STEPS))
        strong = 30 * sum(matrix.shape) * data.deviations.max() ** 2 * isinstance(course.rule, Potential)
        *path, last = _stages(1.0 if falls else ridge, lasso, strong, cornered=bool(minimiser.cost.corners.size))
        with np.errstate(all="ignore"):
            settled, before = all(map(minimiser.settle, path)), minimiser.weights
            status, weights = _verdict(settled and minimiser.settle(last)), minimiser.weights
            drifts = np.linalg.norm(weights - before) > _AT_ITS_LIMIT * np.linalg.norm(weights)
            if not np.abs(weights).max() < 1e100 or (vanishing and not falls and settled and drifts):
                status = Status.NOT_FINITE
            if lasso and np.abs(weights).max() < 1e-7:
                weights = 0 * weights  # all that is left is the rounding of the lasso's corners
            fields = grade(data, weights, cost)
            penalty = given[0] * np.mean(weights**2) / 2 + given[1] * np.mean(np.abs(weights))
        if escapes:
            fields |= dict.fromkeys(("norm", "mean_squared_error"), math.inf)
            fields |= {"training_loss": -math.inf if falls else 0.0}
            fields |= {"test_loss": math.copysign(math.inf, fields["test_loss"])}
        energy = fields["training_loss"] * len(matrix) / weights.size + penalty
        return fields | {"self_overlap": 1.0, "energy": energy, "status": status, "iterations": minimiser.steps}

    return _if_taught(learn)


def _estimator(course: Course, estimate: Callable[[TrainingSet], tuple[np.ndarray, bool, int]]) -> Learner:
    grade = Grader(course.model)

    def learn(data: TrainingSet) -> dict[str, Any]:
        with np.errstate(all="ignore"):
            weights, settled, iterations = estimate(data)
            fields = grade(data, weights)
        return fields | {"self_overlap": fields["norm"] ** 2, "status": _verdict(settled), "iterations": iterations}

    return _if_taught(learn)


def posterior_mean(course: Course) -> Learner:
    """The exact mean, where both prior and noise are Gaussian."""
    model: Any = course.model
    prior, noise = model.weights.teacher_prior, float(model.teacher.noise_variance)
    mean, variance = float(prior.shares @ prior.means), float(prior.shares @ prior.variances)

    def estimate(data: TrainingSet) -> tuple[np.ndarray, bool, int]:
        start = np.full(data.teacher.size, mean * data.scale)
        left, singular, right = np.linalg.svd(data.inputs, full_matrices=False)
        spread = variance * data.scale**2 * (singular > 1e-12)
        gains = spread * singular / (spread * singular**2 + noise + 1e-300)
        return start + (gains * ((data.labels - data.inputs @ start) @ left)) @ right, True, 0

    return _estimator(course, estimate)


def message_passing(course: Course) -> Learner:
    """It starts from the prior, so where there are several states it reaches the uninformed one."""
    prior, channel = course.model.weights.teacher_prior, channel_of(course.model.teacher)  # pyright: ignore
    return _estimator(course, lambda data: pass_messages(data, prior, channel, int(course.limit)))
