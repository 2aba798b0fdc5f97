"""The replica equations by brute force in NumPy and SciPy, sharing no code and no method with the package.

Each solver takes one Newton step from a guess. A guess that is off by d comes back off by about d², so a guess that
comes back unchanged is a solution, and a wrong one is exposed.
"""

import dataclasses

import numpy as np
from scipy import optimize, special, stats

REACH = 8.5


@dataclasses.dataclass(frozen=True)
class Noise:
    """A perceptron teacher's noise."""

    label_noise: float = 0.0
    input_noise: float = 0.0

    def weight(self, mean, variance):
        """Σ_y Z*(y; y m, v) and its slope in m."""
        width, contrast = np.sqrt(variance + self.input_noise**2), 1 - 2 * self.label_noise
        return (
            2 * (self.label_noise + contrast * special.ndtr(mean / width)),
            2 * contrast * stats.norm.pdf(mean, scale=width),
        )


def global_minimiser(cost, kinks, step, fields):
    """argmin [V(λ) + (λ − h)²/2x]: scan a grid, then narrow the cells beside its two best dips by golden section."""
    grid = np.unique([*np.linspace(-10, 14, 601) + 1e-3, *(kink + side for kink in kinks for side in (-1e-13, 1e-13))])

    def objective(places):
        return cost(places) + (places - fields[:, None]) ** 2 / (2 * step)

    scan = objective(grid)
    dips = np.where((scan[:, 1:-1] <= scan[:, :-2]) & (scan[:, 1:-1] <= scan[:, 2:]), scan[:, 1:-1], np.inf)
    best = np.argpartition(dips, 1, axis=1)[:, :2] + 1
    low, high = grid[np.hstack([best - 1, best])], grid[np.hstack([best, best + 1])]
    for _ in range(34):
        left, right = low + 0.382 * (high - low), high - 0.382 * (high - low)
        falls = objective(left) > objective(right)
        low, high = np.where(falls, left, low), np.where(falls, high, right)
    places = np.hstack([grid[best], (low + high) / 2])
    return places[np.arange(fields.size), np.argmin(objective(places), axis=1)]


def adaptive_average(integrands):
    """∫Dt of rows of integrands that may jump, by Simpson's rule on intervals that are cut until they agree."""
    low, length, total = np.linspace(-REACH, REACH, 200, endpoint=False), 2 * REACH / 200, 0.0
    while low.size:
        t = low[:, None] + length * np.linspace(0, 1, 9)
        values = integrands(t.ravel()).reshape(-1, *t.shape) * stats.norm.pdf(t) * length
        coarse, fine = values[..., ::2] @ [1, 4, 2, 4, 1] / 12, values @ [1, 4, 2, 4, 2, 4, 2, 4, 1] / 24
        done = np.all(abs(fine - coarse) < 1e-10, axis=0)
        total = total + (fine + (fine - coarse) / 15)[:, done].sum(axis=1)
        low, length = t[~done, :-1].ravel(), length / 8
    return total


def ground_state(cost, kinks, noise, alpha, susceptibility, overlap):
    """The solution of 1 − R² = α⟨W F²⟩ and R = α⟨W′ F⟩ near a guess of x and R."""

    def equations(point):
        step, cosine, doubt = np.exp(point[0]), np.tanh(point[1]), np.cosh(point[1]) ** -2

        def integrands(t):
            stability, (weight, slope) = global_minimiser(cost, kinks, step, t), noise.weight(cosine * t, doubt)
            force = stability - t
            return np.stack(
                [weight * force**2 / doubt, slope * force, weight * cost(stability), weight * (stability < -1e-9)]
            )

        spread, pull, energy, error = adaptive_average(lambda t: alpha * integrands(t))
        return np.array([np.log(spread), pull - cosine, energy, error / alpha])

    point = np.array([np.log(susceptibility), np.arctanh(overlap)])
    values = equations(point)
    slopes = np.stack([(equations(point + 1e-3 * axis) - values) / 1e-3 for axis in np.eye(2)], axis=1)
    step = -np.linalg.solve(slopes[:2], values[:2])
    (log_step, tilt), (energy, error) = point + step, values[2:] + slopes[2:] @ step
    return {
        "generalization_error": np.arccos(np.tanh(tilt)) / np.pi,
        "susceptibility": np.exp(log_step),
        "energy": energy,
        "training_error": error,
    }


def panels(edges):
    """Gauss–Legendre points and weights between the given edges."""
    edges, (points, weights) = np.unique(edges), special.roots_legendre(8)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + points)).ravel(), (half * weights).ravel()


def thermal_state(cost, kinks, noise, alpha, temperature, self_overlap, overlap):
    """The stationary point of φ(q, R) near a guess, by finite differences of φ on dense fixed grids."""
    width = np.sqrt(1 - self_overlap)
    graded = [kink + side * width * 2.0**-level for kink in kinks for side in (-1, 1) for level in range(0, 20, 2)]
    stability, measure = panels([*np.arange(-9, 12, min(0.3, 1.5 * width)), 0.0, *kinks, *graded])
    t, gaussian = panels(np.arange(-7, 7.5, min(0.5, width, 1.5 * np.sqrt(1 - overlap**2 / self_overlap))))
    costs = cost(stability)
    allowed = np.isfinite(costs)
    stability, costs, log_measure = stability[allowed], costs[allowed], np.log(measure[allowed])

    def state(point):
        q, cosine = special.expit(point[0]), np.tanh(point[1])
        weight = gaussian * stats.norm.pdf(t) * noise.weight(cosine * t, 1 - cosine**2)[0]
        exponent = log_measure - costs / temperature - (stability - np.sqrt(q) * t[:, None]) ** 2 / (2 * (1 - q))
        top = exponent.max(axis=1)
        terms = np.exp(exponent - top[:, None])
        total = terms.sum(axis=1)
        log_partition = top + np.log(total / np.sqrt(2 * np.pi * (1 - q)))
        return {
            "generalization_error": np.arccos(cosine * np.sqrt(q)) / np.pi,
            "self_overlap": q,
            "free_entropy": np.log(1 - q) / 2 + q * (1 - cosine**2) / (2 * (1 - q)) + alpha * weight @ log_partition,
            "energy": alpha * weight @ (terms @ costs / total),
            "training_error": weight @ (terms @ (stability < 0) / total),
        }

    point, h = np.array([special.logit(self_overlap), np.arctanh(overlap / np.sqrt(self_overlap))]), 2e-3

    def phi(move):
        return state(point + h * np.asarray(move))["free_entropy"]

    lines, centre = np.array([[phi(k * axis) for k in (-2, -1, 1, 2)] for axis in np.eye(2)]), phi([0, 0])
    gradient, diagonal = lines @ [1, -8, 8, -1] / 12, lines[:, 1] + lines[:, 2] - 2 * centre
    mixed = (phi([1, 1]) + phi([-1, -1]) - 2 * centre - diagonal.sum()) / 2
    return state(point - h * np.linalg.solve([[diagonal[0], mixed], [mixed, diagonal[1]]], gradient))


def interpolator(cost, noise, alpha):
    """The closed form for students that hold every stability at the one point κ where the cost is least."""
    grid = np.linspace(-5, 5, 1001)
    near = grid[np.argmin(cost(grid))]
    margin = optimize.brentq(
        lambda d: cost(np.float64(d + 1e-5)) - cost(np.float64(d - 1e-5)), near - 0.01, near + 0.01
    )
    overlap = alpha * margin * noise.weight(0.0, 1.0)[1]
    return {"teacher_overlap": overlap, "self_overlap": (alpha * margin**2 - overlap**2) / (1 - alpha)}
