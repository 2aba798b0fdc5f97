"""The equations of a curve of stationary points, in the form that continuation takes, and the check of its points."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxreplica.phases.continuation import Equations, Node, correct
from jaxreplica.saddle.damped import PUSH, askew, quadrature_at, tolerance_of
from jaxreplica.saddle.extremum import FlatEnergy, FreeEnergy
from jaxreplica.saddle.linear import curvatures
from jaxreplica.saddle.newton import Solver
from jaxreplica.saddle.ranges import Box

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
        return finer if abs(after - before) <= tolerance * (1 + abs(after)) else None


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
