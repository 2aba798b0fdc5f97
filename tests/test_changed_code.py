"""A variable that a user's code reads may change between two calls. No call may then use the earlier program."""

import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxreplica
from jaxreplica import Model, Potential, SignTeacher, Spherical, SweepOptions, Teacher, preset, solve, sweep
from jaxreplica._backend import staleness
from jaxreplica.models.model import validate

pytestmark = pytest.mark.symmetric

SETTINGS = {"rate": 1.0}
HEBB = preset("hebb").rule


@pytest.fixture(autouse=True)
def usual_rate():
    SETTINGS["rate"] = 1.0


def decay(scale, stability):
    return scale * jnp.exp(-SETTINGS["rate"] * stability)


class Decay(eqx.Module):
    scale: float

    def __call__(self, stability):
        return decay(self.scale, stability)


class Flipping(SignTeacher):
    def likelihood(self, label, mean, variance):
        return SignTeacher(label_noise=SETTINGS["rate"] * self.flip).likelihood(label, mean, variance)


class Rounding(Flipping):
    """Its plain float cannot be traced."""

    share: float = 1.0

    def likelihood(self, label, mean, variance):
        return math.ceil(self.share) * super().likelihood(label, mean, variance)


class Shrunk(Spherical):
    def entropy(self, overlaps):
        return SETTINGS["rate"] * super().entropy(overlaps)


def hebb_error(alpha, noise):
    return np.arctan2(1, (1 - 2 * noise) * np.sqrt(2 * alpha / np.pi)) / np.pi


def bowl(point, shift=0.0):
    return (point["x"] - shift - SETTINGS["rate"]) ** 2


@pytest.mark.parametrize("make", [lambda: Decay(2.0), lambda: jax.tree_util.Partial(decay, 2.0)])
def test_a_new_potential_of_an_old_module(make):
    for SETTINGS["rate"] in (1.0, 3.0):
        assert Potential(make())(1.0) == pytest.approx(2 * np.exp(-SETTINGS["rate"]))


def test_solves_sweeps_and_stores_of_a_subclass(tmp_path):
    model = Model(teacher=Flipping(label_noise=0.1), rule=HEBB)
    stored = SweepOptions(store=tmp_path / "first.zarr")
    assert solve(model, 2.0).generalization_error == pytest.approx(hebb_error(2, 0.1))
    assert sweep(model, alpha=2, options=stored)["generalization_error"].values == pytest.approx(hebb_error(2, 0.1))
    SETTINGS["rate"] = 3.0
    assert sweep(model, alpha=2)["generalization_error"] == pytest.approx(hebb_error(2, 0.3))
    assert solve(model, 2.0).generalization_error == pytest.approx(hebb_error(2, 0.3))
    with pytest.raises(ValueError, match="model"):
        sweep(model, alpha=2, options=stored)


@pytest.mark.parametrize(
    "parts",
    [
        lambda: {"teacher": Rounding(label_noise=0.1), "rule": HEBB},
        lambda: {"teacher": Teacher(eqx.nn.Lambda(lambda u: jax.nn.sigmoid(SETTINGS["rate"] * u))), "rule": HEBB},
        lambda: {"weights": Shrunk(), "rule": preset("annealed").rule},
        lambda: {"rule": Potential(Decay(1.0))},
    ],
    ids=["untraceable", "probability", "weights", "potential"],
)
def test_programs_are_dropped_for_a_change_and_only_then(parts, monkeypatch):
    model = Model(**parts())
    validate(model)
    drops, turns = set(), itertools.count()
    monkeypatch.setattr(staleness, "_known", dict(staleness._known))
    monkeypatch.setattr(jax, "clear_caches", lambda: drops.add(turn))
    for SETTINGS["rate"] in (1.0, 2.0, 2.0):
        for own in (model, jax.tree.map(lambda leaf: leaf / 2 if eqx.is_array(leaf) else leaf, model)):
            turn = next(turns)
            validate(own)
    assert drops == {2}


@pytest.mark.parametrize(
    "find",
    [
        lambda: jaxreplica.extremize(bowl, {"x": 0.5}).point["x"],
        lambda: jaxreplica.sweep_extrema(bowl, {"x": 0.5}, shift=[0.0])["x"][0],
        lambda: jaxreplica.follow_extremum(bowl, {"x": 0.5}, shift=(0, 1))["x"][0],
    ],
    ids=["extremize", "sweep_extrema", "follow_extremum"],
)
def test_a_free_energy(find):
    for SETTINGS["rate"] in (1.0, 3.0):
        assert float(find()) == pytest.approx(SETTINGS["rate"])


def test_an_objective():
    def miss(solution):
        return (solution.generalization_error - hebb_error(2.0, 0.1 * SETTINGS["rate"])) ** 2

    for SETTINGS["rate"] in (1.0, 3.0):
        best = jaxreplica.tune("hebb", {"label_noise": (0.0, 0.4)}, objective=miss, alpha=2.0)
        assert float(best["label_noise"]) == pytest.approx(0.1 * SETTINGS["rate"], rel=1e-5)
