"""Pseudo-arclength continuation of n equations in n + 1 unknowns, the last of which is ln α."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreplica.phases.segments import LostCurveError, root_between

Equations = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a place to the residual and its Jacobian."""

_LONGEST_STEP = 0.3
_SHORTEST_STEP = 1e-6
_MOST_NODES = 3000
_SHARPEST_TURN = 0.1  # radians in one step; more lets a step hop to a curve that crosses at a shallow angle
_SETTLED = 1e-11
_ROUNDING = 1e-12
_NEARLY = 1e-10  # the quadrature's error can part two curves that cross, and leave this residual between them
_NOISE = 1e-7  # a Newton step this short that has stopped shrinking is rounding error
_ASYMPTOTE = 1e-8  # the slope of ln α below which the curve has reached its limit in α


class Node(NamedTuple):
    """A solution, the Jacobian there, and the evaluations that it took."""

    place: np.ndarray
    jacobian: np.ndarray
    iterations: int

    def tangent(self, heading: np.ndarray) -> np.ndarray:
        """The unit tangent on the side of `heading`."""
        tangent = np.linalg.svd(self.jacobian)[2][-1]
        return tangent if tangent @ heading >= 0 else -tangent


def correct(equations: Equations, guess: np.ndarray, normal: np.ndarray, *, most: int = 8) -> Node | None:
    """Newton's method in the plane through `guess` with this normal. It finds unstable roots as well as stable ones."""
    place, previous, best, least = guess, math.inf, None, _NEARLY
    for iterations in range(1, most + 1):
        residual, jacobian = equations(place)
        if (norm := np.abs(residual).max()) < least:
            best, least = Node(place, jacobian, iterations), norm
        try:
            step = np.linalg.solve(np.vstack([jacobian, normal]), np.append(-residual, 0.0))
        except np.linalg.LinAlgError:
            break
        if not math.isfinite(size := float(np.abs(step).max())):
            break
        if size > max(0.3 * previous, _NOISE) and norm < _ROUNDING:
            break  # where two curves cross, the steps never become short
        place = place + step / max(size, 1.0)
        if size < _SETTLED or (size < _NOISE and not 0.01 * previous < size < 0.5 * previous and iterations > 1):
            return Node(place, jacobian, iterations)
        previous = size
    return best


class Curve:
    """A solution curve. Its position counts the nodes: at 2.5 it is halfway between the third and the fourth."""

    def __init__(self, equations: Equations, nodes: list[Node], lost: tuple[bool, bool]) -> None:
        self.equations, self.nodes, self.lost = equations, nodes, lost
        self.places = np.array([node.place for node in nodes])
        self._known = {float(index): node for index, node in enumerate(nodes)}

    def _guess(self, position: float) -> tuple[np.ndarray, np.ndarray]:
        """Hermite's cubic between two nodes, and their chord."""
        index = min(int(position), len(self.nodes) - 2)
        t, chord = position - index, self.places[index + 1] - self.places[index]
        first, second = (node.tangent(chord) * np.linalg.norm(chord) - chord for node in self.nodes[index : index + 2])
        return self.places[index] + t * chord + t * (1 - t) * ((1 - t) * first - t * second), chord

    def at(self, position: float) -> Node:
        """The exact solution at a position."""
        if position not in self._known:
            if (node := correct(self.equations, *self._guess(position), most=30)) is None:
                raise LostCurveError
            self._known[position] = node
        return self._known[position]

    def at_level(self, level: float, first: float, second: float) -> Node:
        """The solution whose last coordinate is `level`, between two positions that bracket it with no fold between."""
        ends = self.at(first), self.at(second)
        below, above = (end.place[-1] - level for end in ends)
        if below * above >= 0:
            return ends[int(abs(above) < abs(below))]
        guess, chord = self._guess(first + (second - first) * below / (below - above))
        slopes = [abs(end.tangent(chord)[-1]) for end in ends]
        if min(slopes) > 0.5 * max(slopes):
            guess[-1] = level
            node = correct(self.equations, guess, np.eye(guess.size)[-1])
            if node is not None and np.linalg.norm(node.place - guess) < 0.3 * np.linalg.norm(chord):
                return node
        return self.at(root_between(lambda position: self.at(position).place[-1] - level, first, second))

    def passes(self, place: np.ndarray) -> bool:
        """Whether a solution lies on this curve."""
        chords, offsets = np.diff(self.places, axis=0), place - self.places[:-1]
        squares = (chords**2).sum(1)
        shares = np.clip((offsets * chords).sum(1) / squares, 0, 1)
        close = ((offsets - shares[:, None] * chords) ** 2).sum(1) < 0.01 * squares
        return any(np.abs(self.at(index + shares[index]).place - place).max() < 1e-4 for index in np.flatnonzero(close))


def _march(
    equations: Equations, seed: Node, tangent: np.ndarray, room: Callable[[np.ndarray], float]
) -> tuple[list[Node], str]:
    """The nodes after the seed, and whether the curve "left" its room, "closed" on itself, or was "lost"."""
    nodes, length = [seed], _LONGEST_STEP / 4
    while room(here := nodes[-1].place) > 0:
        if length < _SHORTEST_STEP or len(nodes) > _MOST_NODES:
            return nodes[1:], "lost"
        home = seed.place - here
        if len(nodes) > 8 and np.linalg.norm(home) < length and home @ tangent > 0.98 * np.linalg.norm(home):
            return [*nodes[1:], seed], "closed"
        guess = here + length * tangent
        if (node := correct(equations, guess, tangent)) is None:
            length /= 2
            continue
        onward = node.tangent(tangent)
        turn = max(float(np.linalg.norm(onward - tangent)), 2 * float(np.linalg.norm(node.place - guess)) / length)
        # Two folds within one step leave the tangents alike, but the step gains less in α than they promise.
        slopes, gain = tangent[-1] + onward[-1], (node.place[-1] - here[-1]) / length
        hidden = tangent[-1] * onward[-1] > 0 and length > 1e-3 and abs(slopes) > 1e-5 and gain / slopes < 0.25
        if turn > _SHARPEST_TURN or hidden:
            length /= 2
            continue
        nodes.append(node)
        if abs(onward[-1]) < _ASYMPTOTE:
            break
        tangent, length = onward, min(length * min(2.0, 0.7 * _SHARPEST_TURN / (turn + 1e-9)), _LONGEST_STEP)
    return nodes[1:], "left"


def trace(equations: Equations, seed: Node, room: Callable[[np.ndarray], float]) -> Curve:
    """Follow a curve both ways, through its folds, to the first node at which `room` is not positive."""
    tangent = seed.tangent(np.eye(seed.place.size)[-1])
    ahead, last = _march(equations, seed, tangent, room)
    behind, first = ([], last) if last == "closed" else _march(equations, seed, -tangent, room)
    return Curve(equations, [*reversed(behind), seed, *ahead], (first == "lost", last == "lost"))
