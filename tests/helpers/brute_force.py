"""The dominant replica-symmetric state on the sphere, by a scan of the whole free energy in NumPy and SciPy.

Nothing here solves an equation or starts from the package's answer. The free energy is tabulated in R and in q or x,
and the best cells of the table are polished by Brent's method.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import interpolate, optimize, special, stats

TILTS = np.linspace(-4, 4, 160)
FINE, COARSE = np.linspace(-10, 10, 8001), np.linspace(-10, 10, 501)
ORDERS = 800


class State(NamedTuple):
    """R, and φ or minus the energy. `inside` is false if q or x lies at the upper end of its table."""

    overlap: float
    score: float
    inside: bool


def panels(low, high, kinks, length):
    """Gauss–Legendre points and weights, on panels that end at the kinks."""
    edges = np.unique([*np.arange(low, high, length), high, *(kink for kink in kinks if low < kink < high)])
    points, weights = special.roots_legendre(6)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + points)).ravel(), (half * weights).ravel()


def flipped_signs(noise):
    """For the sign teacher with label noise: (t, ρ) ↦ the density of aligned fields t, whose correlation is ρ."""

    def density(t, cosine):
        slope = (cosine / np.sqrt(1 - cosine**2))[:, None]
        return 2 * (noise + (1 - 2 * noise) * special.ndtr(slope * t)) * np.exp(-t * t / 2) / np.sqrt(2 * np.pi)

    return density


def _hermite(t):
    """The orthonormal Hermite polynomials times the Gaussian density."""
    rows = [np.zeros_like(t), stats.norm.pdf(t)]
    for order in range(ORDERS - 1):
        rows.append((t * rows[-1] - np.sqrt(order) * rows[-2]) / np.sqrt(order + 1))
    return np.stack(rows[1:])


@functools.cache
def _hermite_on(size):
    return _hermite(np.linspace(-10, 10, size))


def any_teacher(chance, kinks):
    """The same for any P(+1 | u), by Mehler's expansion."""
    u, weights = panels(-11, 11, [*kinks, *np.negative(kinks)], 0.04)
    coefficients = _hermite(u) @ (weights * (chance(u) + 1 - chance(-u)))
    return lambda t, cosine: (coefficients * cosine[:, None] ** np.arange(ORDERS)) @ _hermite_on(t.size)


def _best(value, table, grid):
    """The greatest over R of the least over the inner coordinate. `table` holds value(tilt, inner) on both grids."""

    def least(tilt, cells):
        found = [
            optimize.minimize_scalar(
                lambda inner: value(tilt, inner), bounds=grid[np.clip([cell - 3, cell + 3], 0, grid.size - 1)]
            )
            for cell in cells
        ]
        return min(found, key=lambda result: result.fun)

    def dips(row):
        cells = np.flatnonzero((row <= np.append(np.inf, row[:-1])) & (row < np.append(row[1:], np.inf)))
        return cells[np.argsort(row[cells])[:2]]

    # A parabola through three cells gives each row's least value well enough to rank the basins.
    cell = np.clip(table.argmin(axis=1), 1, grid.size - 2)
    left, middle, right = (table[np.arange(TILTS.size), cell + side] for side in (-1, 0, 1))
    bend = left + right - 2 * middle
    profile = np.where(
        (middle <= left) & (middle < right), middle - (right - left) ** 2 / (8 * bend), table.min(axis=1)
    )
    states = []
    for row in dips(-profile):
        cells, ends = dips(table[row]), TILTS[np.clip([row - 2, row + 2], 0, TILTS.size - 1)]
        tilt = optimize.minimize_scalar(lambda tilt, cells=cells: -least(tilt, cells).fun, bounds=ends).x
        inner = least(tilt, cells)
        states.append((-inner.fun, tilt, inner.x))
    return min(states)[1:]


def ground_state(cost, kinks, density, alpha):
    """e = min_R max_x [−(1 − R²)/2x + α ⟨min_Δ V(Δ) + (Δ − t)²/2x⟩], with the inner minimum from a convex hull."""
    places = np.unique([*np.arange(-12, 16, 5e-4) + 1e-4, *(kink + side for kink in kinks for side in (-1e-9, 1e-9))])
    lowest, gaps = cost(places).min(), np.diff(places)
    costs = cost(places) - lowest

    def step_at(inner):
        return np.exp(4 * np.sinh(inner / 4))

    def envelope(inner):
        """x times the inner minimum."""
        slopes = (places[1:] + places[:-1]) / 2 + step_at(inner) * np.diff(costs) / gaps
        best = np.searchsorted(optimize.isotonic_regression(slopes, weights=gaps).x, FINE)
        return step_at(inner) * costs[best] + (places[best] - FINE) ** 2 / 2

    @functools.cache
    def measure(tilt):
        return density(FINE, np.tanh([tilt]))[0] * (FINE[1] - FINE[0])

    def value(tilt, inner, envelopes):
        return (np.cosh(tilt) ** -2 / 2 - alpha * envelopes(inner) @ measure(tilt)) / step_at(inner)

    grid = np.linspace(-6.2, 10.5, 120)
    envelopes = np.stack([envelope(inner) for inner in grid])
    table = np.stack([value(tilt, grid, lambda _: envelopes) for tilt in TILTS])
    tilt, inner = _best(functools.partial(value, envelopes=interpolate.CubicSpline(grid, envelopes)), table, grid)
    # The maximum in x may be sharp, so a finer table settles it.
    near = inner + np.linspace(-0.4, 0.4, 41)
    finer = interpolate.CubicSpline(near, np.stack([envelope(place) for place in near]))

    def least(tilt):
        return optimize.minimize_scalar(lambda inner: value(tilt, inner, finer), bounds=near[[0, -1]])

    if inner < grid[-2]:
        tilt = optimize.minimize_scalar(lambda tilt: -least(tilt).fun, bounds=(tilt - 0.03, tilt + 0.03)).x
        inner = least(tilt).x
    return State(np.tanh(tilt), value(tilt, inner, envelope) - alpha * lowest, inner < grid[-2])


def thermal_state(cost, kinks, density, alpha, temperature):
    """φ = max_R min_q [½ ln(1 − q) + (q − R²)/2(1 − q) + α ⟨ln Z⟩]. The cost may be infinite."""

    def log_partition(odds):
        q = special.expit(odds)
        graded = [
            kink + side * np.sqrt(1 - q) / 3**level for kink in kinks for side in (-1, 1) for level in range(1, 5)
        ]
        places, weights = panels(-11, 11, [*kinks, *graded], min(0.12, 1.5 * np.sqrt(1 - q)))
        exponent = np.log(weights) - cost(places) / temperature
        exponent = exponent - (places - np.sqrt(q) * COARSE[:, None]) ** 2 / (2 * (1 - q))
        top = exponent.max(axis=1, keepdims=True)
        return top[:, 0] + np.log(np.exp(np.maximum(exponent - top, -60)).sum(axis=1) / np.sqrt(2 * np.pi * (1 - q)))

    def values(tilt, inner, logs):
        """The inner coordinate is ln((q − R²)/(1 − q))."""
        bias, spread = special.expit(inner) / np.cosh(tilt) ** 2, special.expit(-inner) / np.cosh(tilt) ** 2
        q = np.tanh(tilt) ** 2 + bias
        mean = np.sum(density(COARSE, np.tanh(tilt) / np.sqrt(q)) * logs(np.log(q / spread)), axis=1)
        free_entropy = np.log(spread) / 2 + bias / (2 * spread) + alpha * mean * (COARSE[1] - COARSE[0])
        return np.where(np.log(q / spread) < odds[-1], free_entropy, np.where(inner < -3, -1e3, 1e3 + inner))

    odds = np.concatenate([np.arange(-12, -3, 1.0), np.arange(-3, 7.6, 0.35)])
    scaled = interpolate.CubicSpline(odds, np.stack([log_partition(value) / (1 + np.exp(value)) for value in odds]))

    def spline(odds):
        return scaled(odds) * (1 + np.exp(odds))[:, None]

    grid = np.arange(-6, 8, 0.4)
    table = np.stack([values(tilt, grid, spline) for tilt in TILTS])
    tilt, inner = _best(lambda tilt, inner: values(tilt, np.array([inner]), spline)[0], table, grid)
    exact = values(tilt, np.array([inner]), lambda odds: log_partition(odds[0]))[0]
    return State(np.tanh(tilt), exact, np.sinh(tilt) ** 2 + np.exp(inner) * np.cosh(tilt) ** 2 < np.exp(odds[-2]))


def dominant_state(cost, kinks, density, alpha, temperature):
    """At any temperature. At T = 0, where the examples fit, the score is the entropy of the version space."""
    if temperature > 0:
        return thermal_state(cost, kinks, density, alpha, temperature)
    ground, costs = ground_state(cost, kinks, density, alpha), cost(FINE)
    if ground.inside or np.sum(costs == costs.min()) < 2:
        return ground
    return thermal_state(lambda d: np.where(cost(d) > costs.min(), np.inf, 0), kinks, density, alpha, 1.0)
