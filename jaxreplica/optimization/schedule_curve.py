"""`evaluate_schedule`: the learning curve of a schedule, and its objectives."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from jaxreplica.models import Model
from jaxreplica.numerics.adaptive import refine_panels
from jaxreplica.numerics.status import flag_attributes
from jaxreplica.optimization.schedule_shapes import Formula, Staircase, as_schedule
from jaxreplica.optimization.schedule_solving import Course
from jaxreplica.solver import Solver
from jaxreplica.solver.solution import FIELD_TYPES
from jaxreplica.storage import package_version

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
    panels = refine_panels(integrand, edges.tolist(), course.solver.tolerance)
    return math.nan if panels is None else sum(panel.integral for panel in panels) / course.horizon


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
        schedule: A function from one τ to one u_min, a `Staircase`, or a constant. A function's kinks and jumps are
            located, unless it leaves a value and returns to it within 0.3% of the horizon.
        horizon: The last α.
        points: How many equally spaced α to report, from 0 to the horizon. The objectives do not depend on it.
        solver: The settings of each solve.

    Returns:
        A dataset over `alpha` as from `sweep`, with u_min(α) as the coordinate `selection_threshold`. Its attributes
        `final_error` and `mean_error` are the objectives. They are NaN if a point that they need has failed.

    Raises:
        ValueError: If the schedule leaves the range of `selection_threshold`, or the model cannot take one.
    """
    course = Course.of(model, horizon, solver)
    check_points(points)
    shape = as_schedule(schedule, course.horizon)
    alphas = np.linspace(0, course.horizon, points).tolist()
    solutions = [course.settle(shape.mixtures(alpha), alpha) for alpha in alphas]

    data = xr.Dataset(
        {name: ("alpha", np.array([getattr(solution, name) for solution in solutions])) for name in FIELD_TYPES},
        coords={"alpha": alphas, "selection_threshold": ("alpha", [float(shape(alpha)) for alpha in alphas])},
        attrs={
            "label": "threshold schedule",
            "final_error": float(solutions[-1].generalization_error),
            "mean_error": mean_error(course, shape),
            "solver": json.dumps(dataclasses.asdict(solver)),
            "jaxreplica_version": package_version(),
        },
    )
    data["status"].attrs = flag_attributes(data["status"].dtype)
    if isinstance(shape, Staircase):
        data.attrs |= {"starts": shape.starts.tolist(), "thresholds": shape.thresholds.tolist()}
    return data
