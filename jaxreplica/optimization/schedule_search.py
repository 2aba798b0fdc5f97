"""`optimize_schedule`: descend through the solver to the best thresholds."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from jaxreplica.models import Model
from jaxreplica.models.schedules import THRESHOLD
from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.optimization.descent import Descent, descend
from jaxreplica.optimization.schedule_curve import evaluate_schedule, final_error, mean_error
from jaxreplica.optimization.schedule_shapes import Staircase
from jaxreplica.optimization.schedule_solving import Course
from jaxreplica.results import AbstractStorable
from jaxreplica.solver import Solver, Status

if TYPE_CHECKING:
    import optax

OBJECTIVES = ("constant", "final", "mean")

_DEFAULT_SOLVER = Solver()
_MOST_PIECES = 256
_NODES = 3  # for the mean of ε over one piece, during the search
_PROBES = 12
_NEW_SHARE = 0.1
_WORTH_MIXING = 1e-5  # the least relative fall of ε, per share of examples, for which a threshold is added
_ON_BOUND = 1e-5


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ScheduleResult(AbstractStorable):
    """The end of a search for a schedule. `save` writes its learning curve.

    Attributes:
        schedule: u_min(τ), a `Staircase`.
        value: Its objective, computed afresh to the solver's tolerance.
        history: The objective at the start and after each step, up to the one reported.
        ending: "settled"; "step limit"; or "blocked" if no further step could be solved.
        objective: The objective's name.
        model: The model that was taught.
        horizon: The last α.
        solver: The settings of each solve.
    """

    schedule: Staircase
    value: float
    history: np.ndarray = dataclasses.field(repr=False)
    ending: str
    objective: str
    model: Model = dataclasses.field(repr=False)
    horizon: float
    solver: Solver = dataclasses.field(repr=False)

    def to_dataset(self, *, points: int = 41) -> xr.Dataset:
        """The learning curve, as from `evaluate_schedule`, with a record of the search in its attributes."""
        curve = evaluate_schedule(self.model, self.schedule, self.horizon, points=points, solver=self.solver)
        return curve.assign_attrs(objective=self.objective, ending=self.ending, steps=self.history.size - 1)


class _Found(NamedTuple):
    schedule: Staircase
    history: np.ndarray
    ending: str


@dataclasses.dataclass(frozen=True)
class _Search:
    """Moves in angles x with u_min = top · sin² x, so that an optimum on either bound is an ordinary minimum."""

    course: Course
    top: float
    descend: Callable[[Callable[[Any], Any], Any], Descent]

    def _thresholds(self, angles: Any) -> np.ndarray:
        return self.top * np.sin(np.asarray(angles)) ** 2

    def _slopes(self, angles: Any) -> np.ndarray:
        return self.top * np.sin(2 * np.asarray(angles))

    def _angles(self, thresholds: np.ndarray) -> np.ndarray:
        """Kept off the bounds, where the slope in x vanishes whatever the objective."""
        return np.arcsin(np.sqrt(np.clip(thresholds / self.top, 2e-3, 1 - 2e-3)))

    def _grid(self, count: int) -> np.ndarray:
        return self.top * np.linspace(0, 1, count) ** 2

    def _run(
        self, compute: Callable[[Any], Any], start: np.ndarray, pieces: int, build: Callable[[Any], Staircase]
    ) -> _Found:
        """Descend from a vector that begins with the pieces' angles.

        Late examples that are too easy teach nothing, so the error is flat in their threshold and descent can strand
        there. Each descent is therefore followed by trying u_min = 0 for the last pieces.
        """
        history = np.zeros(0)
        while True:
            path = self.descend(compute, start)
            best = int(np.argmin(path.values))
            point, value = np.array(path.points[best]), path.values[best]
            history, start = np.append(history, path.values[: best + 1]), point
            for piece in np.flatnonzero(point[:pieces])[::-1]:
                trial = np.where(np.arange(point.size) == piece, 0.0, start)
                if not (lower := compute(trial)[0]) < value * (1 + self.course.solver.tolerance):
                    break
                start, value = trial, min(value, lower)
            if history[-1] == math.inf or not value < history[-1] * (1 - self.course.solver.tolerance):
                return _Found(build(point), history, path.ending)

    def constant(self) -> _Found:
        """One threshold, from the best of a coarse scan."""
        grid, one = self._grid(_PROBES), np.ones(1)
        errors = [self.course.teach(threshold * one, one, self.course.horizon).error for threshold in grid]
        return self._mix(grid[[np.argmin(np.nan_to_num(errors, nan=np.inf))]], one)

    def _mix(self, thresholds: np.ndarray, shares: np.ndarray) -> _Found:
        """Move some thresholds and their shares, for the least error at the horizon."""

        def unpack(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            angles, logits = np.reshape(point, (2, -1))
            weights = np.exp(logits - logits.max())
            return self._thresholds(angles), weights / weights.sum()

        def compute(point: np.ndarray) -> tuple[float, np.ndarray]:
            thresholds, shares = unpack(point)
            lesson = self.course.teach(thresholds, shares, self.course.horizon)
            by_angle = lesson.by_threshold * self._slopes(point[: shares.size])
            return lesson.error, np.append(by_angle, lesson.by_share * shares)

        def easiest_first(point: np.ndarray) -> Staircase:
            thresholds, shares = unpack(point)
            order = [piece for piece in np.argsort(-thresholds) if shares[piece] > 1e-12]
            return Staircase(self.course.horizon * np.append(0, np.cumsum(shares[order])[:-1]), thresholds[order])

        return self._run(compute, np.append(self._angles(thresholds), np.log(shares)), shares.size, easiest_first)

    def final(self, resolution: int) -> _Found:
        """From the best constant, add a threshold for as long as a few examples of it would lower the error.

        Equal pieces have equal gradients, so descent alone could never leave the constant.
        """
        self.course.require_linear()
        found, probes, horizon = self.constant(), self._grid(_PROBES), self.course.horizon
        for _ in range(resolution - 1):
            thresholds, shares = found.schedule.thresholds, found.schedule.shares(horizon)
            lesson = self.course.teach(np.append(thresholds, probes), np.append(shares, 0 * probes), horizon)
            slopes = lesson.by_share[thresholds.size :]
            if not slopes.min() < -_WORTH_MIXING * lesson.error:
                break
            mixed = self._mix(np.append(thresholds, probes[slopes.argmin()]), np.append(shares, _NEW_SHARE))
            if not mixed.history[-1] < found.history[-1] * (1 - self.course.solver.tolerance):
                break
            found = mixed._replace(history=np.append(found.history, mixed.history))
        return found

    def mean(self, resolution: int) -> _Found:
        """The thresholds of fixed pieces, which are shortest at the start, where the schedule changes fastest."""
        self.course.require_linear()
        horizon = self.course.horizon
        edges = np.expm1(np.log1p(horizon) * np.linspace(0, 1, resolution + 1) ** 1.5)
        nodes, weights = np.polynomial.legendre.leggauss(_NODES)
        lengths = np.diff(np.sqrt(edges))[:, None]
        roots = np.sqrt(edges[:-1, None]) + lengths * (1 + nodes) / 2
        alphas, weights = roots.ravel() ** 2, (roots * lengths * weights).ravel() / horizon
        # Measured in these units, every piece has about the same curvature.
        stiffness = np.diff(np.log1p(edges)) / (1 + edges[:-1])
        units = np.sqrt(stiffness.sum() / stiffness)

        def build(point: np.ndarray) -> Staircase:
            return Staircase(edges[:-1], self._thresholds(point * units))

        def compute(point: np.ndarray) -> tuple[float, np.ndarray]:
            schedule = build(point)
            lessons = [self.course.teach(schedule.thresholds, schedule.shares(alpha), alpha) for alpha in alphas]
            gradient = weights @ [lesson.by_threshold for lesson in lessons]
            return weights @ [lesson.error for lesson in lessons], gradient * self._slopes(point * units) * units

        starts = [self._angles(threshold) / units for threshold in self._grid(5)]
        values = np.nan_to_num([compute(start)[0] for start in starts], nan=np.inf)
        return self._run(compute, starts[np.argmin(values)], resolution, build)

    def tidied(self, schedule: Staircase) -> Staircase:
        """Put thresholds that have all but reached a bound on it, and join equal neighbours."""
        thresholds = schedule.thresholds
        for bound in (0.0, self.top):
            thresholds = np.where(abs(thresholds - bound) < _ON_BOUND * self.top, bound, thresholds)
        changes = np.diff(thresholds, prepend=-1) != 0
        return Staircase(schedule.starts[changes], thresholds[changes])


def optimize_schedule(
    model: Model,
    horizon: float,
    *,
    objective: str,
    resolution: int = 16,
    max_threshold: float = THRESHOLD.high,
    optimizer: "optax.GradientTransformation | None" = None,
    steps: int = 200,
    tolerance: float = 1e-6,
    solver: Solver = _DEFAULT_SOLVER,
    progress: bool = False,
) -> ScheduleResult:
    """Find the teacher's threshold u_min(τ) ≥ 0 that teaches best, by gradient descent through the solver.

    The example at time τ is drawn from the inputs whose teacher's field has a size above u_min(τ).

    Args:
        model: Without a `selection_threshold` of its own. Its teacher may be noisy.
        horizon: The α at which the lessons end.
        objective: "constant" for the one threshold with the least ε at the horizon; "final" for the schedule with
            the least ε there; "mean" for the schedule with the least mean of ε on the way.
        resolution: The most pieces of the staircase.
        max_threshold: The largest u_min allowed.
        optimizer: An optax optimiser that needs only values and gradients. The default is L-BFGS.
        steps: The most updates of one descent.
        tolerance: A descent ends once ten steps change the objective by less than this share of it.
        solver: The settings of each solve.
        progress: Whether to show a progress bar on a terminal.

    Raises:
        ValueError: If the model cannot take a schedule, or no constant threshold can be solved to start from.

    Warns:
        RuntimeWarning: If the schedule's objective cannot be computed afresh. Its `value` is then NaN.
    """
    course = Course.of(model, horizon, solver)
    _check_options(objective, resolution, max_threshold, optimizer, steps, tolerance)

    def run(compute: Callable[[Any], Any], start: Any) -> Descent:
        return descend(compute, start, optimizer, steps=steps, tolerance=tolerance, progress=progress)

    search = _Search(course, float(max_threshold), run)
    found = search.constant() if objective == "constant" else getattr(search, objective)(resolution)
    if found.history[-1] == math.inf:
        raise _failed_start(course, found.schedule)
    schedule = search.tidied(found.schedule)
    value = (mean_error if objective == "mean" else final_error)(course, schedule)
    if math.isnan(value):
        warnings.warn(
            "a point on the best schedule's learning curve failed: evaluate_schedule gives its status",
            RuntimeWarning,
            stacklevel=2,
        )
    return ScheduleResult(
        schedule=schedule,
        value=value,
        history=found.history,
        ending=found.ending,
        objective=objective,
        model=model,
        horizon=course.horizon,
        solver=solver,
    )


def _check_options(objective: Any, resolution: Any, top: Any, optimizer: Any, steps: Any, tolerance: Any) -> None:
    if not isinstance(objective, str) or objective not in OBJECTIVES:
        raise unknown_name("objective", objective, OBJECTIVES)
    if not (isinstance(resolution, int | np.integer) and 1 <= resolution <= _MOST_PIECES):
        raise ValueError(f"resolution must be an integer in [1, {_MOST_PIECES}], got {resolution!r:.60}")
    if not (isinstance(top, int | float | np.number) and 0 < top <= THRESHOLD.high):
        raise ValueError(f"max_threshold must be a number in (0, {THRESHOLD.high:g}], got {top!r:.60}")
    if not (isinstance(steps, int | np.integer) and steps >= 0):
        raise ValueError(f"steps must be an integer in [0, inf), got {steps!r:.60}")
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < 1):
        raise ValueError(f"tolerance must be a number in [0, 1), got {tolerance!r:.60}")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must come from optax, as optax.adam(0.05) does, got {optimizer!r:.60}")


def _failed_start(course: Course, schedule: Staircase) -> ValueError:
    status = Status(course.settle(schedule.mixtures(course.horizon), course.horizon).status)
    if status == Status.CONVERGED:
        return ValueError("the search cannot start: the error, or its gradient, is not finite at some α on the way")
    return ValueError(
        f'the search cannot start: the model has the status "{status.label}" at the horizon. {status.advice}'
    )
