"""`evaluate_schedule`: the learning curve of a schedule, and its objectives."""

import functools
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from jaxreplica.models import Model
from jaxreplica.numerics.gauss_rules import refine_panels
from jaxreplica.optimization.provenance import model_attributes, named_parameters
from jaxreplica.optimization.schedule_shapes import FEW_PIECES, Formula, Staircase, as_schedule
from jaxreplica.optimization.schedule_solving import Course
from jaxreplica.results import make_dataset
from jaxreplica.solver import Solver
from jaxreplica.solver.solution import FIELD_TYPES

_DEFAULT_SOLVER = Solver()
_MOST_POINTS = 100_000


def final_error(course: Course, schedule: Staircase | Formula) -> float:
    """ε at the horizon."""
    return float(course.settle(schedule.mixtures(course.horizon), course.horizon).generalization_error)


def mean_error(course: Course, schedule: Staircase | Formula) -> float:
    """The mean of ε up to the horizon, or NaN if a point fails. It is integrated in √α, where ε starts smoothly."""

    @functools.cache
    def integrand(root: float) -> float:
        alpha = min(root**2, course.horizon)
        return 2 * root * float(course.settle(schedule.mixtures(alpha), alpha).generalization_error)

    edges = np.sqrt([*schedule.starts[schedule.starts < course.horizon], course.horizon])
    integrate = _integral if edges.size <= FEW_PIECES + 1 else _integral_of_short_pieces
    return integrate(integrand, edges.tolist(), course.solver.tolerance) / course.horizon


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
    """Raise ValueError unless this is a usable number of points for a curve."""
    if not (isinstance(points, int | np.integer) and 2 <= points <= _MOST_POINTS):
        raise ValueError(f"points must be an integer in [2, {_MOST_POINTS}], got {points!r:.60}")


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
        schedule: A function from one τ to one u_min, a `Staircase` of up to 10,000 pieces, or a constant. A
            function is read at 65,536 equally spaced times, and more densely to locate its kinks and jumps.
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
    course = Course.of(model, horizon, solver)
    check_points(points)
    shape = as_schedule(schedule, course.horizon)
    alphas = np.linspace(0, course.horizon, points).tolist()
    solutions = [course.settle(shape.mixtures(alpha), alpha) for alpha in alphas]
    thresholds = np.array(shape(np.array(alphas)) if isinstance(shape, Staircase) else list(map(shape, alphas)))

    data = make_dataset(
        {name: [getattr(solution, name) for solution in solutions] for name in FIELD_TYPES},
        {"alpha": points},
        coords={"alpha": alphas, "selection_threshold": ("alpha", thresholds), **named_parameters(model)},
        attrs={
            **model_attributes(model),
            "label": "threshold schedule",
            "final_error": float(solutions[-1].generalization_error),
            "mean_error": mean_error(course, shape),
        },
        solver=solver,
    )
    if isinstance(shape, Staircase):
        data.attrs |= {"starts": shape.starts.tolist(), "thresholds": shape.thresholds.tolist()}
    return data
