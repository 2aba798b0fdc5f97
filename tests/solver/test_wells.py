"""Penalised losses that are not convex, against a scan of the whole energy in NumPy."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxreplica import FreeWeights, LinearTeacher, Model, Potential, SignTeacher, Spectrum, Status, solve, transitions

pytestmark = [pytest.mark.symmetric, pytest.mark.slow]


class Wells(eqx.Module):
    """Two Gaussian wells, each with a centre, a depth and a width."""

    numbers: jax.Array

    def __call__(self, field, xp=jnp):
        return -sum(depth * xp.exp(-(((field - centre) / width) ** 2)) for centre, depth, width in self.numbers)


NEAR_AND_FAR = np.array([[0.5, 1.0, 0.5**0.5], [6.0, 3.0, 2.0]])
FIELDS, NODES = np.linspace(-30, 30, 1501), np.linspace(-6, 6, 481)
GAUSSIAN = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()
STEPS = np.geomspace(1e-4, 1e3, 110)


def envelopes(numbers):
    """M(h) = min over λ of V(λ) + (λ − h)²/2x, at each x. A parabola through the best three λ refines it."""
    cost, squares, rows = Wells(numbers)(FIELDS, np), (FIELDS[:, None] - FIELDS) ** 2 / 2, np.arange(FIELDS.size)
    for step in STEPS:
        total = cost + squares / step
        best = total.argmin(axis=1).clip(1, FIELDS.size - 2)
        left, middle, right = (total[rows, best + shift] for shift in (-1, 0, 1))
        yield np.minimum(middle - (left - right) ** 2 / (8 * (left + right - 2 * middle)), cost)


def scan_classifier(numbers, ridge, alpha, flip):
    """The least energy over the norm and R, each at its greatest over x, and that norm."""
    norms, cosines = np.geomspace(0.02, 25, 240), np.tanh(np.linspace(-4, 4, 161))[:, None]
    weights = 2 * GAUSSIAN * (flip + (1 - 2 * flip) * special.ndtr(cosines * NODES / np.sqrt(1 - cosines**2)))
    energies = [
        alpha * weights @ np.interp(np.outer(NODES, norms), FIELDS, envelope) - norms**2 * (1 - cosines**2) / (2 * step)
        for step, envelope in zip(STEPS, envelopes(numbers), strict=True)
    ]
    energy = (np.max(energies, axis=0) + ridge * norms**2 / 2).min(axis=0)
    return energy.min(), norms[energy.argmin()]


def scan_regressor(numbers, ridge, alpha, noise):
    """The same over the norm of J − T and its cosine with T, and the squared error there."""
    errors, cosines = np.geomspace(0.01, 25, 500), np.cos(np.linspace(0.002, np.pi - 0.002, 400))[:, None]
    residuals = np.outer(NODES, np.hypot(errors, noise))
    energy = np.full((cosines.size, errors.size), -np.inf)
    for step, envelope in zip(STEPS, envelopes(numbers), strict=True):
        examples = alpha * GAUSSIAN @ np.interp(residuals, FIELDS, envelope)
        energy = np.maximum(energy, examples - errors**2 * (1 - cosines**2) / (2 * step))
    energy = (energy + ridge * (1 + 2 * errors * cosines + errors**2) / 2).min(axis=0)
    return energy.min(), errors[energy.argmin()] ** 2


def classifier(numbers, ridge, flip=0.0, **weights):
    rule = Potential(Wells(jnp.asarray(numbers)))
    return Model(teacher=SignTeacher(label_noise=flip), weights=FreeWeights(ridge=ridge, **weights), rule=rule)


def random_cases(count, seed):
    generator = np.random.default_rng(seed)
    for _ in range(count):
        near = [generator.uniform(0.2, 1.5), 1.0, generator.uniform(0.5, 1.5)]
        far = [generator.choice([-1, 1]) * generator.uniform(2, 7), generator.uniform(1, 5), generator.uniform(1, 2.5)]
        yield np.array([near, far]), 10 ** generator.uniform(-1.5, 0.7), 10 ** generator.uniform(-0.3, 2)


@pytest.mark.parametrize("ridge", [0.1, 2.0])
def test_the_deeper_of_two_wells_wins(ridge):
    found, (energy, norm) = (
        solve(classifier(NEAR_AND_FAR, ridge), 50.0),
        scan_classifier(NEAR_AND_FAR, ridge, 50.0, 0.0),
    )
    assert (norm > 5) == (ridge == 0.1)
    assert found.energy == pytest.approx(energy, rel=1e-3)
    assert found.norm == pytest.approx(norm, rel=0.03)


def test_a_norm_that_escapes_without_a_ridge_is_not_replaced_by_a_shallower_well():
    assert solve(classifier(NEAR_AND_FAR, 0.0), 3.0).status != Status.CONVERGED


def test_the_shallower_well_is_a_branch():
    found = solve(classifier(NEAR_AND_FAR, 0.1), 50.0, branch="informed")
    assert (found.norm, found.energy) == pytest.approx((0.419, -42.49), abs=5e-3)


def test_the_student_jumps_where_the_wells_are_equally_deep():
    (jump,) = [event for event in transitions(classifier(NEAR_AND_FAR, 1.0), (15, 45)) if event.kind == "first-order"]
    below, above = (scan_classifier(NEAR_AND_FAR, 1.0, jump.alpha * factor, 0.0)[1] for factor in (0.98, 1.02))
    assert below < 1 < 3 < above


def test_the_slope_of_the_deeper_wells_energy_in_the_ridge_is_half_its_squared_norm():
    def energy(ridge):
        found = solve(classifier(NEAR_AND_FAR, ridge), 50.0)
        return found.energy, found.norm

    slope, norm = jax.jacfwd(energy, has_aux=True)(0.1)
    assert norm > 5
    assert slope == pytest.approx(float(norm**2 / 2), rel=1e-7)


def test_inputs_of_another_variance_only_rescale_the_wells():
    plain, scaled = (
        solve(classifier(NEAR_AND_FAR, ridge, **weights), 50.0)
        for ridge, weights in ((0.1, {}), (0.9, {"inputs": Spectrum([9.0, 9.0])}))
    )
    assert (scaled.energy, 3 * scaled.norm) == pytest.approx((float(plain.energy), float(plain.norm)), rel=1e-7)


def test_a_weak_lasso_finds_the_deeper_well_too():
    found, plain = (solve(classifier(NEAR_AND_FAR, 0.1, **weights), 50.0) for weights in ({"lasso": 1e-3}, {}))
    # It adds its own penalty, and the mean size of a nearly Gaussian weight is √(2/π) of the norm.
    assert found.energy - plain.energy == pytest.approx(1e-3 * (2 / np.pi) ** 0.5 * float(plain.norm), rel=1e-3)


@pytest.mark.parametrize(("numbers", "ridge", "alpha"), list(random_cases(16, 0)))
def test_random_wells_of_the_stability(numbers, ridge, alpha):
    found = solve(classifier(numbers, ridge, 0.05), alpha)
    assert found.energy == pytest.approx(scan_classifier(numbers, ridge, alpha, 0.05)[0], rel=3e-3)


@pytest.mark.parametrize(("numbers", "ridge", "alpha"), list(random_cases(16, 1)))
def test_random_wells_of_the_residual(numbers, ridge, alpha):
    rule, teacher = Potential(Wells(jnp.asarray(numbers))), LinearTeacher(output_noise=0.3)
    found = solve(Model(teacher=teacher, weights=FreeWeights(ridge=ridge), rule=rule), alpha)
    assert found.energy == pytest.approx(scan_regressor(numbers, ridge, alpha, 0.3)[0], rel=3e-3)
