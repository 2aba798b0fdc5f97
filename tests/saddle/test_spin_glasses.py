"""The examples of `experiments/free_energies`, against the hand-derived equations of each model."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar
from scipy.special import erf

FOLDER = Path(__file__).parents[2] / "experiments" / "free_energies"


def run(name):
    assert len((FOLDER / name).read_text("utf-8").splitlines()) < 40
    return runpy.run_path(str(FOLDER / name), run_name="__main__")


def test_sherrington_kirkpatrick():
    t, step = np.linspace(-9, 9, 4001, retstep=True)
    weights = step * np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi)

    def replicon(temperature, field):
        def squares(q):
            return np.tanh((field + np.sqrt(q) * t) / temperature) ** 2

        q = brentq(lambda q: weights @ squares(q) - q, 0, 1, xtol=1e-15)
        return 1 - weights @ (1 - squares(q)) ** 2 / temperature**2

    example = run("sherrington_kirkpatrick.py")
    for field in (0.01, 0.5, 1.5):
        assert example["critical_temperature"](field) == pytest.approx(brentq(replicon, 0.1, 1, (field,)), abs=1e-8)
    assert (1 - example["critical_temperature"](0.01)) ** 3 == pytest.approx(0.75 * 0.01**2, rel=0.06)


def test_hopfield():
    def load(y):
        return (erf(y) / y - 2 / np.sqrt(np.pi) * np.exp(-(y**2))) ** 2 / 2

    peak = minimize_scalar(lambda y: -load(y), bracket=(1, 1.5, 2))
    found = run("hopfield.py")["capacity"]().point
    assert found["alpha"] == pytest.approx(-peak.fun, rel=1e-12) and round(float(found["alpha"]), 3) == 0.138
    assert found["state"]["m"] == pytest.approx(erf(peak.x), rel=1e-7)


def test_three_spin():
    example = run("three_spin.py")
    # With y = (1 − q)/(1 − q + mq), the two saddle-point equations give one for y alone, at every temperature.
    y = brentq(lambda y: 2 / 3 + 2 * y * (1 - y + np.log(y)) / (1 - y) ** 2, 0.1, 0.9, xtol=1e-15)
    critical = example["transition"]().point["temperature"]
    assert critical == pytest.approx(np.sqrt(1.5 * y * (1 - y)), rel=1e-12) and round(float(critical), 3) == 0.586
    for temperature in (0.1, 0.58):
        q = brentq(lambda q, t=temperature: 1.5 * q * (1 - q) ** 2 - y * t**2, 1 / 3, 1, xtol=1e-15)
        found = example["glass"](temperature).point
        np.testing.assert_allclose([found["q"], found["m"]], [q, (1 - q) * (1 - y) / (q * y)], rtol=1e-9)
