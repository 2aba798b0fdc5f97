"""Teaching by a schedule of easy questions: its learning curve, and the search for the best one."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import xarray as xr
from jaxtyping import Array

from jaxreplica.models import PARAMETERS, Model
from jaxreplica.models.model import validate
from jaxreplica.models.rules import Annealed
from jaxreplica.models.schedules import THRESHOLD, ThresholdMixture, check_schedulable
from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.numerics.elementwise import is_traced
from jaxreplica.numerics.gauss_rules import refine_panels
from jaxreplica.optimization.descent import (
    Descent,
    Solve,
    accuracy,
    check_descent,
    check_integer,
    descend,
    failed,
    in_stages,
)
from jaxreplica.optimization.provenance import model_attributes, named_parameters
from jaxreplica.optimization.schedules import FEW_PIECES, Formula, Mixture, Staircase, as_schedule
from jaxreplica.results import AbstractStorable, make_dataset, named_arrays
from jaxreplica.solver import Solution, Solver, Status

if TYPE_CHECKING:
    import optax

_LEAST_WIDTH = 16
_DEFAULT_SOLVER = Solver()
_MOST_POINTS = 100_000
OBJECTIVES = ("constant", "final", "mean")
_MOST_PIECES = 256
_NODES = 3  # for the mean of ε over one piece, during the search
_NODES_OF_A_CONSTANT = 24
_PROBES = 12
_NEW_SHARE = 0.1
_WORTH_MIXING = 1e-5  # the least relative fall of ε, per share of examples, for which a threshold is added
_ON_BOUND = 1e-5


class Sensitivity(NamedTuple):
    """A solution on the host, with the derivatives of its generalization error in the mixture's numbers."""

    solution: Solution
    by_threshold: np.ndarray
    by_share: np.ndarray

    @property
    def error(self) -> float:
        return float(self.solution.generalization_error)


def _with_slopes(solve: Solve, mixture: tuple[Array, Array], model: Model, alpha: Array, solver: Solver) -> Any:
    def error(mixture: tuple[Array, Array]) -> tuple[Array, Solution]:
        taught = eqx.tree_at(lambda model: model.teacher, model, ThresholdMixture(model.teacher, *mixture))  # pyright: ignore
        solution = solve(taught, alpha, solver=solver)
        return solution.generalization_error, solution

    return jax.grad(error, has_aux=True)(mixture)


@dataclasses.dataclass(frozen=True)
class Teaching:
    """A model to be taught up to a horizon. One compiled program serves every mixture of thresholds."""

    model: Model
    horizon: float
    solver: Solver

    @staticmethod
    def of(model: Model, horizon: Any, solver: Solver) -> "Teaching":
        """Check what a user gave."""
        validate(model)
        if not isinstance(solver, Solver):
            raise TypeError(f"solver must be a Solver, got {solver!r:.60}")
        if is_traced((model, horizon)):
            raise TypeError("schedules need concrete numbers: under jit, vmap or grad, solve with a ThresholdMixture")
        if np.ndim(horizon) or np.asarray(horizon).dtype.kind not in "iuf" or not 0 < horizon < np.inf:
            raise ValueError(f"horizon must be one number in (0, inf), got {horizon!r:.60}")
        check_schedulable(model.teacher)
        selecting = dataclasses.replace(model.teacher, selection_threshold=THRESHOLD.high)
        dataclasses.replace(model, teacher=selecting)  # a rule that has no theory for that says so
        return Teaching(model, float(PARAMETERS["alpha"].convert(horizon)), solver)

    @functools.cached_property
    def _program(self) -> Callable[..., Any]:
        return in_stages(_with_slopes, lambda result: result[1].status, quickly=False)

    def require_linear(self) -> None:
        """Raise ValueError unless a schedule that varies acts as the mixture of its thresholds."""
        if isinstance(self.model.rule, Annealed):
            raise ValueError("annealed learning has a theory here only for a constant threshold")

    def solve(self, thresholds: np.ndarray, shares: np.ndarray, alpha: float) -> Sensitivity:
        """The student after α examples of this mixture."""
        count = len(thresholds)
        spare = (0, max(_LEAST_WIDTH, 1 << (count - 1).bit_length()) - count)
        padded = np.pad(thresholds, spare, mode="edge"), np.pad(shares, spare)
        slopes, solution = jax.device_get(self._program(padded, self.model, np.asarray(alpha, float), self.solver))
        return Sensitivity(solution, slopes[0][:count], slopes[1][:count])

    def refined(self, mixtures: Iterable[Mixture], alpha: float) -> Solution:
        """The solution for the first mixture that is exact or agrees with the one before."""
        previous, solution = None, None
        for thresholds, shares, exact in mixtures:
            if np.ptp(thresholds[shares > 0]) > 0:
                self.require_linear()
            solution = self.solve(thresholds, shares, alpha).solution
            if exact or not solution.converged or (previous is not None and self._agree(previous, solution)):
                return solution
            previous = solution
        assert solution is not None
        return failed(solution, Status.INACCURATE_QUADRATURE)

    def _agree(self, first: Solution, second: Solution) -> bool:
        fields = ("generalization_error", "training_error", "self_overlap", "free_entropy", "energy")
        values = ([getattr(solution, field) for field in fields] for solution in (first, second))
        return np.allclose(*values, rtol=10 * accuracy(second, self.solver), atol=1e-12, equal_nan=True)  # pyright: ignore


def final_error(teaching: Teaching, schedule: Staircase | Formula) -> float:
    """ε at the horizon."""
    return float(teaching.refined(schedule.mixtures(teaching.horizon), teaching.horizon).generalization_error)


def mean_error(teaching: Teaching, schedule: Staircase | Formula) -> float:
    """The mean of ε up to the horizon, or NaN if a point fails. It is integrated in √α, where ε starts smoothly."""

    @functools.cache
    def integrand(root: float) -> float:
        alpha = min(root**2, teaching.horizon)
        return 2 * root * float(teaching.refined(schedule.mixtures(alpha), alpha).generalization_error)

    edges = np.sqrt([*schedule.starts[schedule.starts < teaching.horizon], teaching.horizon])
    integrate = _integral if edges.size <= FEW_PIECES + 1 else _integral_of_short_pieces
    last = teaching.refined(schedule.mixtures(teaching.horizon), teaching.horizon)
    return integrate(integrand, edges.tolist(), accuracy(last, teaching.solver)) / teaching.horizon


def _integral(integrand: Callable[[float], float], edges: list[float], tolerance: float) -> float:
    panels = refine_panels(integrand, edges, tolerance)
    return math.nan if panels is None else sum(panel.integral for panel in panels)


def _integral_of_short_pieces(integrand: Callable[[float], float], edges: list[float], tolerance: float) -> float:
    """Simpson's rule on each piece for which even the trapezoid is good enough, and panels on the others."""
    rough = []
    for left, right in pairwise(edges):
        ends, middle = (integrand(left) + integrand(right)) / 2, integrand((left + right) / 2)
        if math.isnan(ends + middle):
            return math.nan
        rough.append(((right - left) * (ends + 2 * middle) / 3, (right - left) * ends))
    allowed = tolerance * sum(simpson for simpson, _ in rough)
    return sum(
        simpson if abs(simpson - trapezoid) <= allowed else _integral(integrand, list(piece), allowed / simpson)
        for piece, (simpson, trapezoid) in zip(pairwise(edges), rough, strict=True)
    )


def check_points(points: Any) -> None:
    """Raise `ValueError` unless this is a usable number of points for a curve."""
    check_integer("points", points, 2, _MOST_POINTS)


def evaluate_schedule(
    model: Model,
    schedule: Callable[[float], Any] | float,
    horizon: float,
    *,
    points: int = 41,
    solver: Solver = _DEFAULT_SOLVER,
) -> xr.Dataset:
    """The learning curve when the example at time τ has a teacher's field of size above u_min(τ).

    Args:
        model: Without a `selection_threshold` of its own.
        schedule: A function from one τ to one u_min, a `Staircase` of up to 10,000 pieces, or a constant.
        horizon: The last α.
        points: How many equally spaced α to report, from 0 to the horizon. The objectives do not depend on it.
        solver: The settings of each solve.

    Returns:
        A dataset over `alpha` as from `sweep`, with u_min(α) as the coordinate `selection_threshold`. Its attributes
        `final_error` and `mean_error` are the objectives. They are NaN if a point that they need has failed. The
        model is in the attribute `model`, and its parameters are coordinates.

    Raises:
        ValueError: If the schedule is too long or out of range, or the model cannot take one.
    """
    teaching = Teaching.of(model, horizon, solver)
    check_points(points)
    shape = as_schedule(schedule, teaching.horizon)
    alphas = np.linspace(0, teaching.horizon, points).tolist()
    solutions = [teaching.refined(shape.mixtures(alpha), alpha) for alpha in alphas]
    thresholds = np.array(shape(np.array(alphas)) if isinstance(shape, Staircase) else list(map(shape, alphas)))

    data = make_dataset(
        named_arrays(jax.tree.map(lambda *fields: np.stack(fields), *solutions)),
        {"alpha": points},
        coords={"alpha": alphas, "selection_threshold": ("alpha", thresholds), **named_parameters(model)},
        attrs={
            **model_attributes(model),
            "label": "threshold schedule",
            "final_error": float(solutions[-1].generalization_error),
            "mean_error": mean_error(teaching, shape),
        },
        solver=solver,
    )
    if isinstance(shape, Staircase):
        data.attrs |= {"starts": shape.starts.tolist(), "thresholds": shape.thresholds.tolist()}
    return data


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

    teaching: Teaching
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
                if not (lower := compute(trial)[0]) < value * (1 + self.teaching.solver.tolerance):
                    break
                start, value = trial, min(value, lower)
            if history[-1] == math.inf or not value < history[-1] * (1 - self.teaching.solver.tolerance):
                return _Found(build(point), history, path.ending)

    def constant(self) -> _Found:
        """One threshold, from the best of a coarse scan."""
        grid, one = self._grid(_PROBES), np.ones(1)
        errors = [self.teaching.solve(threshold * one, one, self.teaching.horizon).error for threshold in grid]
        return self._mix(grid[[np.argmin(np.nan_to_num(errors, nan=np.inf))]], one)

    def _mix(self, thresholds: np.ndarray, shares: np.ndarray) -> _Found:
        """Move some thresholds and their shares, for the least error at the horizon."""

        def unpack(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            angles, logits = np.reshape(point, (2, -1))
            weights = np.exp(logits - logits.max())
            return self._thresholds(angles), weights / weights.sum()

        def compute(point: np.ndarray) -> tuple[float, np.ndarray]:
            thresholds, shares = unpack(point)
            student = self.teaching.solve(thresholds, shares, self.teaching.horizon)
            by_angle = student.by_threshold * self._slopes(point[: shares.size])
            return student.error, np.append(by_angle, student.by_share * shares)

        def easiest_first(point: np.ndarray) -> Staircase:
            thresholds, shares = unpack(point)
            order = [piece for piece in np.argsort(-thresholds) if shares[piece] > 1e-12]
            return Staircase(self.teaching.horizon * np.append(0, np.cumsum(shares[order])[:-1]), thresholds[order])

        return self._run(compute, np.append(self._angles(thresholds), np.log(shares)), shares.size, easiest_first)

    def final(self, resolution: int) -> _Found:
        """From the best constant, add a threshold for as long as a few examples of it would lower the error.

        Equal pieces have equal gradients, so descent alone could never leave the constant.
        """
        if resolution > 1:
            self.teaching.require_linear()
        found, probes, horizon = self.constant(), self._grid(_PROBES), self.teaching.horizon
        for _ in range(resolution - 1):
            thresholds, shares = found.schedule.thresholds, found.schedule.shares(horizon)
            student = self.teaching.solve(np.append(thresholds, probes), np.append(shares, 0 * probes), horizon)
            slopes = student.by_share[thresholds.size :]
            if not slopes.min() < -_WORTH_MIXING * student.error:
                break
            mixed = self._mix(np.append(thresholds, probes[slopes.argmin()]), np.append(shares, _NEW_SHARE))
            if not mixed.history[-1] < found.history[-1] * (1 - self.teaching.solver.tolerance):
                break
            found = mixed._replace(history=np.append(found.history, mixed.history))
        return found

    def mean(self, resolution: int) -> _Found:
        """The thresholds of fixed pieces, which are shortest at the start, where the schedule changes fastest."""
        if resolution > 1:
            self.teaching.require_linear()
        horizon = self.teaching.horizon
        edges = np.expm1(np.log1p(horizon) * np.linspace(0, 1, resolution + 1) ** 1.5)
        nodes, weights = np.polynomial.legendre.leggauss(_NODES if resolution > 1 else _NODES_OF_A_CONSTANT)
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
            students = [self.teaching.solve(schedule.thresholds, schedule.shares(alpha), alpha) for alpha in alphas]
            gradient = weights @ [student.by_threshold for student in students]
            return weights @ [student.error for student in students], gradient * self._slopes(point * units) * units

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
    progress: bool = True,
) -> ScheduleResult:
    """Find the teacher's threshold u_min(τ) ≥ 0 that teaches best, by gradient descent through the solver.

    The example at time τ is drawn from the inputs whose teacher's field has a size above u_min(τ).

    Args:
        model: Without a `selection_threshold` of its own. Its teacher may be noisy.
        horizon: The α at which the teaching ends.
        objective: "constant" for the one threshold with the least ε at the horizon; "final" for the schedule with
            the least ε there; "mean" for the schedule with the least mean of ε on the way.
        resolution: The most pieces of the staircase. With 1 it is the best constant for the objective.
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
    teaching = Teaching.of(model, horizon, solver)
    if not isinstance(objective, str) or objective not in OBJECTIVES:
        raise unknown_name("objective", objective, OBJECTIVES)
    check_integer("resolution", resolution, 1, _MOST_PIECES)
    if not (isinstance(max_threshold, int | float | np.number) and 0 < max_threshold <= THRESHOLD.high):
        raise ValueError(f"max_threshold must be a number in (0, {THRESHOLD.high:g}], got {max_threshold!r:.60}")
    check_descent(optimizer, steps, tolerance)
    run = functools.partial(descend, optimizer=optimizer, steps=steps, tolerance=tolerance, progress=progress)
    search = _Search(teaching, float(max_threshold), run)
    found = search.constant() if objective == "constant" else getattr(search, objective)(resolution)
    if found.history[-1] == math.inf:
        raise _failed_start(teaching, found.schedule)
    schedule = search.tidied(found.schedule)
    value = (mean_error if objective == "mean" else final_error)(teaching, schedule)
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
        horizon=teaching.horizon,
        solver=solver,
    )


def _failed_start(teaching: Teaching, schedule: Staircase) -> ValueError:
    status = Status(teaching.refined(schedule.mixtures(teaching.horizon), teaching.horizon).status)
    if status == Status.CONVERGED:
        return ValueError("the search cannot start: the error, or its gradient, is not finite at some α on the way")
    return ValueError(
        f'the search cannot start: the model has the status "{status.label}" at the horizon. {status.advice}'
    )
