"""`follow_extremum`: one stationary point of a user's free energy, continued in a parameter through its folds."""

import functools
import itertools
import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from jaxreplica._backend.staleness import drop_if_stale
from jaxreplica.numerics.status import Status
from jaxreplica.phases.continuation import Curve, Equations, Node, correct, trace
from jaxreplica.phases.segments import LostCurveError, root_between
from jaxreplica.results import make_dataset
from jaxreplica.saddle.damped import PUSH, askew, quadrature_at, tolerance_of
from jaxreplica.saddle.extremum import (
    DEFAULT_SOLVER,
    Extremum,
    FlatEnergy,
    FreeEnergy,
    check_call,
    locate,
    order_parameters,
    value_at,
)
from jaxreplica.saddle.linear import curvatures
from jaxreplica.saddle.newton import LAST_LEVEL, Solver
from jaxreplica.saddle.ranges import Box, make_box
from jaxreplica.sweeps.extrema import field_types, fields_of
from jaxreplica.sweeps.grid import make_grid

_POINTS_A_STEP = 3
_FAR = 14.0  # how far a coordinate may outgrow the start's: a factor of 1e6 towards an edge or infinity
_LEAST_LENGTH = 3.0  # ten of the longest steps


@dataclass(frozen=True)
class Axis:
    """The moving parameter. Its coordinate rises from 0 to `length`, logarithmically if both ends have one sign."""

    name: str
    start: float
    stop: float

    @property
    def length(self) -> float:
        """The coordinate of `stop`."""
        return max(_LEAST_LENGTH, abs(math.log(self.stop / self.start)) if self.start * self.stop > 0 else 0.0)

    def value(self, coordinate: float) -> tuple[float, float]:
        """The parameter, and its slope in the coordinate."""
        share = coordinate / self.length
        if self.start * self.stop > 0:
            value = self.start * (self.stop / self.start) ** share
            return value, value * math.log(self.stop / self.start) / self.length
        return self.start * (1 - share) + self.stop * share, (self.stop - self.start) / self.length


@dataclass(frozen=True)
class Path:
    """A free energy with one moving parameter. A place holds the stretched order parameters, then its coordinate."""

    free_energy: FreeEnergy
    like: PyTree
    box: Box
    axis: Axis
    fixed: dict[str, Any]
    solver: Solver

    @functools.cached_property
    def refinable(self) -> bool:
        """Whether the quadrature has any effect."""
        keywords = self.fixed | {self.axis.name: jnp.float64(self.axis.start)}
        return bool(FlatEnergy(self.free_energy, self.like, (), keywords, self.solver.nodes).refinable)

    def measure(self, place: np.ndarray, level: int) -> tuple[np.ndarray, ...]:
        """The flat point, the value, the negative modes, the gradient, and the gradient's Jacobian in the place."""
        moving = np.array(self.axis.value(float(place[-1])))
        setting = (self.free_energy, self.like, self.box, self.axis.name, self.fixed, self.solver)
        return tuple(map(np.asarray, _measure(*setting, place[:-1], moving, np.asarray(level))))

    def equations(self, level: int) -> Equations:
        """Each row is scaled to size 1, so that a small residual means a near root whatever the units."""

        def scaled(place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            _, value, _, gradient, jacobian = self.measure(place, level)
            with np.errstate(all="ignore"):
                sizes = np.abs(jacobian).max(1) if np.isfinite(value) else np.full(gradient.size, np.nan)
                return gradient / sizes, jacobian / sizes[:, None]

        return scaled

    def confirm(self, node: Node, level: int, normal: np.ndarray) -> Node | None:
        """The node on the next finer quadrature, if Newton's method returns to it from aside in a plane."""
        tolerance, aside = tolerance_of(self.solver), askew(node.place.size)
        aside -= (aside @ normal) * normal
        finer = correct(self.equations(level + 1), node.place + PUSH * tolerance * aside, normal)
        if finer is None or np.abs(finer.place - node.place).max() > tolerance:
            return None
        before, after = self.measure(node.place, level)[1], self.measure(finer.place, level + 1)[1]
        keywords = self.fixed | {self.axis.name: np.asarray(self.axis.value(float(finer.place[-1]))[0])}
        missed = _misses_a_bell(self.free_energy, self.like, self.box, keywords, self.solver, finer.place[:-1])
        return finer if abs(after - before) <= tolerance * (1 + abs(after)) and not missed else None


@eqx.filter_jit
def _misses_a_bell(
    free_energy: FreeEnergy, like: PyTree, box: Box, keywords: dict[str, Any], solver: Solver, place: Any
) -> Array:
    return FlatEnergy(free_energy, like, (), keywords, solver.nodes).misses_a_bell(box, place, solver)


@eqx.filter_jit
def _measure(
    free_energy: FreeEnergy,
    like: PyTree,
    box: Box,
    name: str,
    fixed: dict[str, Any],
    solver: Solver,
    place: Any,
    moving: Any,
    level: Any,
) -> tuple[Array, ...]:
    def energy(both: Array) -> Array:
        flat = FlatEnergy(free_energy, like, (), fixed | {name: both[-1]}, solver.nodes)
        return flat(both[:-1], quadrature_at(level, solver))

    def slope(both: Array) -> tuple[Array, tuple[Array, Array]]:
        value, gradient = jax.value_and_grad(energy)(both)
        return gradient, (value, gradient)

    point, slopes = box.point(place)
    hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(jnp.append(point, moving[0]))
    negative = jnp.sum(curvatures(hessian[:-1, :-1]) < 0, dtype=jnp.int32)
    return point, value, negative, gradient[:-1], hessian[:-1] * jnp.append(slopes, moving[1])


class _Stop(NamedTuple):
    """A point to report. `node` is None if it failed its check."""

    coordinate: float
    fold: bool
    node: Node | None


def _positions(curve: Curve, first: int) -> list[tuple[float, bool]]:
    """Positions from the seed on, with the folds among them and marked."""
    positions = []
    for index in range(first, len(curve.nodes) - 1):
        chord = curve.places[index + 1] - curve.places[index]

        def slope(position: float, chord: np.ndarray = chord) -> float:
            return curve.at(position).tangent(chord)[-1]

        positions += [(index + part / _POINTS_A_STEP, False) for part in range(_POINTS_A_STEP)]
        if slope(index) * slope(index + 1) < 0:
            positions.append((root_between(slope, index, index + 1), True))
    return sorted([*positions, (len(curve.nodes) - 1.0, False)])


def _walk(path: Path, start: np.ndarray, level: int) -> tuple[list[_Stop], str]:
    """The points of the curve on one quadrature, and how it ended."""
    equations, length, across = path.equations(level), path.axis.length, np.eye(start.size)[-1]
    if (seed := correct(equations, start, across, most=30)) is None:
        return [_Stop(0.0, False, None)], "lost"

    def room(place: np.ndarray) -> float:
        return min(place[-1] + 1e-12, length - place[-1], (_FAR + np.abs(start) - np.abs(place))[:-1].min())

    curve = trace(equations, seed, room)
    stops, ending = [_Stop(0.0, False, path.confirm(seed, level, across))], "lost" if curve.lost[1] else "edge"
    try:
        positions = _positions(curve, next(i for i, node in enumerate(curve.nodes) if node is seed))
        for (before, _), (position, fold) in itertools.pairwise(positions):
            node = curve.at(position)
            if not 0 < node.place[-1] < length:
                end, ending = (length, "stop") if node.place[-1] > 0 else (0.0, "start")
                stops.append(_Stop(end, False, path.confirm(curve.at_level(end, before, position), level, across)))
                break
            stops.append(_Stop(node.place[-1], fold, path.confirm(node, level, node.tangent(across))))
    except LostCurveError:
        ending = "lost"
    return stops, ending


def _stack(path: Path, stops: list[_Stop], level: int) -> Extremum:
    flat, restore = ravel_pytree(path.like)
    rows = []
    for _, _, node in stops:
        if node is None:
            status = Status.INACCURATE_QUADRATURE if path.refinable else Status.SINGULAR
            rows.append((np.full(flat.size, np.nan), np.nan, -1, status, np.nan, 0))
        else:
            point, value, negative, gradient, _ = path.measure(node.place, level + 1)
            rows.append((point, value, negative, Status.CONVERGED, np.linalg.norm(gradient), node.iterations))
    points, value, negative, status, residual, iterations = map(np.array, zip(*rows, strict=True))
    for index in (index for index, stop in enumerate(stops[:-1]) if stop.fold and stop.node is not None):
        negative[index] = negative[index - 1]  # the sign of its zero mode is rounding error
    fields: dict[str, Any] = {
        "point": jax.tree.map(np.asarray, jax.vmap(restore)(jax.device_put(points))),
        "value": value,
        "negative_modes": negative.astype(np.int32),
        "converged": status == Status.CONVERGED,
        "status": status.astype(np.int32),
        "residual": residual,
        "iterations": iterations.astype(np.int32),
    }
    return Extremum(**fields)


def _read(parameters: dict[str, Any]) -> tuple[Axis, dict[str, Any]]:
    """The moving parameter and the fixed ones."""
    grid = make_grid(parameters)
    moving = [name for name, values in grid.numbers.items() if values.ndim]
    ends = grid.numbers[moving[0]].values if len(moving) == 1 else np.zeros(0)
    if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] == ends[1]:
        raise ValueError(
            "exactly one parameter must be a pair (start, stop) of different finite numbers, such as "
            f"temperature=(0.1, 1), and the others single values; got {parameters!r:.100}"
        )
    fixed = {name: values.values for name, values in grid.numbers.items() if not values.ndim}
    return Axis(moving[0], *ends.tolist()), fixed | grid.words


def follow_extremum(
    free_energy: FreeEnergy,
    initial: PyTree,
    /,
    *,
    ranges: Any = None,
    solver: Solver = DEFAULT_SOLVER,
    **parameters: Any,
) -> xr.Dataset:
    """Follow one stationary point as a parameter moves, through the folds at which it turns back.

    Args:
        free_energy: As for `extremize`, but called as `free_energy(point, **parameters)`.
        initial: Near the stationary point at the parameter's start.
        ranges: As for `extremize`.
        solver: Tolerance, quadrature and limits.
        **parameters: One is a pair (start, stop), rising or falling. The others are single values.

    Returns:
        The variables of `sweep_extrema` over the dimension `point`, in order along the curve. The coordinate `fold`
        marks the turning points, and `branch` numbers the pieces that they end. The attribute `ending` says where the
        curve left: at the parameter's "stop", back at its "start", at the "edge" of a range or infinity, or "lost".

    Warns:
        RuntimeWarning: If the curve was lost. The points up to there are returned.

    Raises:
        ValueError: If the start is outside its range, or not exactly one parameter is a pair.
        ArithmeticError: If no stationary point is found at the start.
    """
    check_call(free_energy, solver)
    axis, fixed = _read(parameters)
    initial = order_parameters(initial)
    path = Path(free_energy, initial, make_box(ranges, initial), axis, fixed, solver)
    field_types(initial, ["point", "fold", "branch", *parameters])

    at_start = fixed | {axis.name: np.asarray(axis.start)}
    drop_if_stale(value_at, free_energy, initial, (), at_start)
    first = locate(free_energy, initial, path.box, (), at_start, solver)
    if not first.converged:
        raise ArithmeticError(
            f"no stationary point was found at {axis.name} = {axis.start:g} ({Status(int(first.status)).label}); "
            "give a nearer initial point, or start elsewhere"
        )
    start = np.append(path.box.place(ravel_pytree(first.point)[0]), 0.0)
    level, (stops, ending) = 0, _walk(path, start, 0)
    while path.refinable and level + 2 < LAST_LEVEL and (ending == "lost" or not all(s.node for s in stops)):
        level += 2
        stops, ending = _walk(path, start, level)

    exact = {0.0: axis.start, axis.length: axis.stop}
    moving = np.array([exact.get(stop.coordinate, axis.value(stop.coordinate)[0]) for stop in stops])
    if ending == "lost":
        warnings.warn(f"the curve was lost beyond {axis.name} = {moving[-1]:.9g}", RuntimeWarning, stacklevel=2)
    folds = np.array([stop.fold for stop in stops])
    along = {axis.name: moving, "fold": folds, "branch": (np.cumsum(folds) - folds).astype(np.int32)}
    coordinates = {name: ("point", values) for name, values in along.items()} | fixed
    fields = fields_of(_stack(path, stops, level))
    return make_dataset(fields, {"point": len(stops)}, coords=coordinates, attrs={"ending": ending}, solver=solver)
