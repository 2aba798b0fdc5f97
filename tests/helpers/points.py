"""Solve presets one point at a time, through one compiled program each."""

import json
from pathlib import Path

import numpy as np
import pytest

from jaxreplica import Solver, preset, solve
from jaxreplica.models import PRESETS
from jaxreplica.saddle.solution import Observables

FIELDS = Observables._fields
NOISES = ("label_noise", "input_noise", "weight_noise")


def parameters_of(name):
    """The parameters of the spherical perceptron that a preset takes."""
    return [key for key in ("temperature", "margin", *NOISES) if key in PRESETS[name].parameters]


def point(name, alpha, *, nodes=16, **given):
    """The solution with every parameter present, at 0 if not given, so that the model's structure never changes."""
    model = preset(name, **dict.fromkeys(parameters_of(name), 0.0) | given)
    return solve(model, alpha, solver=Solver(nodes=nodes))


def values(solution):
    """The physical fields, as one array."""
    return np.array([getattr(solution, field) for field in FIELDS])


def random_points(name, count):
    """Seeded points over the documented range. Every parameter but α is exactly 0 at a third of them."""
    generator = np.random.default_rng(2)
    for _ in range(count):
        draws = {
            "temperature": 10 ** generator.uniform(-2, 2),
            "margin": generator.uniform(-2, 5),
            "label_noise": generator.uniform(0, 0.5),
            "input_noise": generator.uniform(0, 3),
            "weight_noise": generator.uniform(0, 3),
        }
        given = {key: draws[key] * (generator.random() > 1 / 3) for key in parameters_of(name)}
        yield {"alpha": 10 ** generator.uniform(-3, 4), **given}


def reference_cases(presets):
    """The independently computed values for these presets, as pytest parameters."""
    folder = Path(__file__).parents[1] / "theory" / "reference"
    cases = [case for file in ("gibbs.json", "rules.json") for case in json.loads((folder / file).read_text())]
    return [
        pytest.param(case, id=f"{case['preset']}-{case['alpha']}-{case['parameters']}")
        for case in cases
        if case["preset"] in presets
    ]


def assert_reference(case, found):
    assert found.converged
    for field, expected in case["expect"].items():
        floor = 1e-6 if field == "replicon" else 1e-11
        assert float(getattr(found, field)) == pytest.approx(expected, rel=case["rtol"], abs=floor), field
