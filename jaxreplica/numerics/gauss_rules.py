"""Gauss rules: the classical ones, and those that are fitted on the host to a given measure."""

import functools
import operator
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from numpy.polynomial.chebyshev import chebvander


@functools.cache
def standard_rule(family: str, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Points, and weights that sum to 1: "legendre" on [0, 1], or "hermite" for the standard Gaussian."""
    if operator.index(nodes) < 1:
        raise ValueError(f"nodes must be at least 1, got {nodes}")
    if family == "legendre":
        points, weights = np.polynomial.legendre.leggauss(nodes)
        points = (points + 1) / 2
    else:
        from scipy.special import roots_hermitenorm  # NumPy's weights overflow from 371 nodes

        points, weights = roots_hermitenorm(nodes)
    return points, weights / weights.sum()


def gauss_hermite(nodes: int, *, centre: ArrayLike = 0.0, width: ArrayLike = 1.0) -> tuple[Array, Array]:
    """Points t and weights w with Σ w f(t) ≈ ∫Dt f(t), for the standard Gaussian measure Dt.

    The rule suits an integrand that is one smooth bell. `extremize` confirms a sum over it on the nodes of
    another rule. For a sum that is checked anywhere, use `gaussian_average(function, hermite=nodes)`.

    Args:
        nodes: The number of points.
        centre: Where f(t) exp(−t²/2) peaks.
        width: The standard deviation of that peak.
    """
    standard, weights = standard_rule("hermite", nodes)
    with np.errstate(divide="ignore"):
        log_weights = np.log(weights)
    centre, width = jnp.asarray(centre, jnp.float64)[..., None], jnp.asarray(width, jnp.float64)[..., None]
    points = centre + width * standard
    return points, width * jnp.exp(log_weights + (standard - points) * (standard + points) / 2)


def gauss_legendre(nodes: int, low: ArrayLike, high: ArrayLike) -> tuple[Array, Array]:
    """Points t and weights w with Σ w f(t) ≈ ∫ f(t) dt from `low` to `high`, along a new last axis."""
    standard, weights = standard_rule("legendre", nodes)
    low, length = jnp.asarray(low)[..., None], (jnp.asarray(high) - low)[..., None]
    return low + length * standard, length * weights


_MOST_PANELS = 4096


def _clenshaw_curtis(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points in [0, 1] and their weights. They include both ends, so a jump cannot hide beside one."""
    points = -np.cos(np.linspace(0, np.pi, count))
    moments = [0.0 if degree % 2 else 1 / (1 - degree**2) for degree in range(count)]
    return (1 + points) / 2, np.linalg.solve(chebvander(points, count - 1).T, moments)


_POINTS, _WEIGHTS = _clenshaw_curtis(9)
_COARSE_WEIGHTS = _clenshaw_curtis(5)[1]


class Panel(NamedTuple):
    """A function's values at the nine Clenshaw–Curtis points of an interval."""

    left: float
    right: float
    values: np.ndarray

    @staticmethod
    def of(function: Callable[[float], float], left: float, right: float) -> "Panel":
        points = np.clip(left + (right - left) * _POINTS, left, right)
        return Panel(left, right, np.array([function(point) for point in points.tolist()]))

    @property
    def weights(self) -> np.ndarray:
        return (self.right - self.left) * _WEIGHTS

    @property
    def integral(self) -> float:
        return float(self.weights @ self.values)

    @property
    def error(self) -> float:
        """The distance to the rule on every other point."""
        return abs(self.integral - (self.right - self.left) * float(_COARSE_WEIGHTS @ self.values[::2]))


def refine_panels(function: Callable[[float], float], edges: Sequence[float], tolerance: float) -> list[Panel] | None:
    """Halve panels until each one's error is below this share of the whole integral. It finds kinks and jumps.

    Returns:
        The panels in order, or None if the function is NaN somewhere or too rough.
    """
    pending = [Panel.of(function, left, right) for left, right in pairwise(edges)][::-1]
    finished, total = [], sum(abs(panel.integral) for panel in pending)
    while pending:
        panel = pending.pop()
        if not np.isfinite(total) or len(finished) + len(pending) > _MOST_PANELS:
            return None
        if panel.error <= tolerance * total:
            finished.append(panel)
        else:
            middle = (panel.left + panel.right) / 2
            halves = [Panel.of(function, middle, panel.right), Panel.of(function, panel.left, middle)]
            total += sum(abs(half.integral) for half in halves) - abs(panel.integral)
            pending += halves
    return finished


def compress(points: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The Gauss rule of a discrete distribution: at most `count` points with the same first 2·count moments."""
    basis, diagonal, beside = [np.sqrt(weights / weights.sum())], [], []
    while True:  # Lanczos's iteration, orthogonalised twice
        vector, known = points * basis[-1], np.array(basis)
        diagonal.append(vector @ basis[-1])
        for _ in range(2):
            vector = vector - (known @ vector) @ known
        length = np.linalg.norm(vector)
        if len(basis) == count or length <= 1e-10 * np.abs(points).max():
            break
        beside.append(length)
        basis.append(vector / length)
    nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))
    return np.clip(nodes, points.min(), points.max()), vectors[0] ** 2


@functools.cache
def logistic_mixture(count: int = 18) -> tuple[np.ndarray, np.ndarray]:
    """Shares p and variances s² with Σ p N(x/s) = 1/(1 + e^−x).

    Half of s has Kolmogorov's distribution (Stefanski 1991). This is its Gauss rule in ln s.
    """
    log_scales = np.arange(-1.4, 2.45, 0.025)
    half, k = np.exp(log_scales)[:, None] / 2, np.arange(1, 40)
    odd = (2 * k - 1) * np.pi / half
    # Each of the density's two series cancels on the other's side.
    density = np.where(
        half[:, 0] > 0.8,
        np.sum(8 * half * k**2 * (-1.0) ** (k - 1) * np.exp(-2 * (k * half) ** 2), axis=1),
        np.sum(np.sqrt(2 * np.pi) / half**2 * (odd**2 / 4 - 1) * np.exp(-(odd**2) / 8), axis=1),
    )
    points, shares = compress(log_scales, density * half[:, 0], count)
    return shares / shares.sum(), np.exp(2 * points)
