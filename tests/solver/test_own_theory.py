"""Theories written with public names alone, against closed forms and against the built-in theory."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

from jaxreplica import (
    AbstractAnsatz,
    AbstractFreeEnergy,
    AbstractRule,
    Model,
    Observables,
    Ranges,
    Regime,
    Status,
    branches,
    entropy_profile,
    preset,
    solve,
    transitions,
)
from jaxreplica.numerics import gaussian_average, log_ndtr, ndtr

SHIFT = {"value": 0.0}


class Coupling(AbstractRule):
    strength: jax.Array


def gain(overlap):
    return (2 * jnp.arcsin(overlap) / jnp.pi) ** 3


class Tethered(AbstractFreeEnergy):
    """A hot parity machine, whose R drags three more maxima and one minimum along. They add nothing to φ."""

    strength: jax.Array
    alpha: jax.Array
    coordinates = Ranges(
        {"R": (-1, 1), "copies": "real", "q": "positive"},
        starts=[{"R": overlap, "copies": np.zeros(3), "q": 1.0} for overlap in (0.01, 0.99)],
        minimised=["q"],
    )

    def entropic(self, order, quadrature):
        lag = order["copies"] - jnp.arange(3) * order["R"]
        return jnp.log1p(-(order["R"] ** 2)) / 2 - lag @ lag + (order["q"] - 1 - order["R"]) ** 2

    def energetic(self, order, quadrature):
        return self.alpha * self.strength * gain(order["R"])

    def observables(self, order, quadrature):
        return Observables(generalization_error=(1 - gain(order["R"])) / 2 + SHIFT["value"])


class Hot(AbstractAnsatz):
    def regimes(self, model, alpha, solver):
        return [Regime(lambda model, alpha: Tethered(model.rule.strength, alpha), applies=alpha < 9)]


def hot(strength=1.0):
    return Model(rule=Coupling(jnp.asarray(strength)), ansatz=Hot())


def load(overlap):
    """The α at which φ is stationary at this R, for strength 1."""
    return overlap / math.sqrt(1 - overlap**2) / (3 * (2 / math.pi) ** 3 * math.asin(overlap) ** 2)


def informed(alpha):
    return optimize.brentq(lambda overlap: load(overlap) - alpha, 0.93, 1 - 1e-12, xtol=1e-15)


def test_five_order_parameters_reach_the_dominant_saddle():
    found = solve(hot(), np.array([1.0, 6.0, 10.0, 0.0]))
    overlap = informed(6.0)
    assert found.status.tolist() == [Status.CONVERGED, Status.CONVERGED, Status.NO_SUCH_STUDENT, Status.CONVERGED]
    assert found.order_parameters["R"][:2] == pytest.approx([0, overlap], abs=1e-9)
    assert found.order_parameters["copies"][1] == pytest.approx([0, overlap, 2 * overlap], abs=1e-9)
    assert found.order_parameters["q"][1] == pytest.approx(1 + overlap, abs=1e-9)
    assert np.isnan(found.order_parameters["copies"][2]).all()
    assert np.isnan(found.prediction_error).all()


@pytest.mark.slow
def test_order_parameters_have_gradients():
    slope = jax.grad(lambda strength: solve(hot(strength), 6.0).order_parameters["q"])(1.0)
    assert slope == pytest.approx((informed(6.0006) - informed(5.9994)) / 2e-4, rel=1e-6)


@pytest.mark.slow
def test_a_changed_variable_reaches_the_next_solve(monkeypatch):
    before = solve(hot(), 6.0).generalization_error
    monkeypatch.setitem(SHIFT, "value", 0.25)
    assert solve(hot(), 6.0).generalization_error == pytest.approx(float(before) + 0.25)


def test_transitions_are_those_of_the_closed_form():
    with pytest.warns(RuntimeWarning, match=r"not found for alpha in \[8.99999, 10\]"):
        spinodal, jump = transitions(hot(), (1, 10))
    fold = optimize.minimize_scalar(load, bounds=(0.5, 0.999), method="bounded", options={"xatol": 1e-10})
    tie = optimize.brentq(lambda r: math.log(1 - r**2) / 2 + load(r) * float(gain(r)), fold.x, 0.9999, xtol=1e-15)
    assert (spinodal.kind, jump.kind) == ("spinodal", "first-order")
    assert (spinodal.alpha, jump.alpha) == pytest.approx((fold.fun, load(tie)), rel=1e-8)


def test_branches_hold_the_order_parameters():
    curves = branches(hot(), (1, 4), tolerance=0.1)
    assert set(curves["kind"].values) == {"dominant", "metastable", "unstable"}
    assert curves["copies"][:, 2].values == pytest.approx(2 * curves["R"].values, abs=1e-9)


def test_alpha_may_not_hide_in_another_field():
    class Hidden(AbstractAnsatz):
        def regimes(self, model, alpha, solver):
            return [Regime(lambda model, alpha: Tethered(alpha, jnp.float64(1.0)))]

    with pytest.raises(TypeError, match="field alpha"):
        transitions(Model(rule=Coupling(jnp.ones(())), ansatz=Hidden()), (1, 4))


def test_mistakes_are_named():
    class Bare(AbstractAnsatz):
        def regimes(self, model, alpha, solver):
            return Tethered(alpha, alpha)

    with pytest.raises(TypeError, match="list of Regime"):
        solve(Model(rule=Coupling(jnp.ones(())), ansatz=Bare()), 1.0)
    with pytest.raises(ValueError, match="give the model an ansatz"):
        solve(Model(rule=Coupling(jnp.ones(()))), 1.0)
    with pytest.raises(TypeError, match="ansatz must be"):
        Model(rule=Coupling(jnp.ones(())), ansatz=Hot)
    with pytest.raises(ValueError, match="keys"):
        Ranges({"R": "unit"}, starts=[{"r": 0.5}])
    with pytest.raises(ValueError, match="strictly inside"):
        Ranges({"R": "unit"}, starts=[{"R": 0.5}, {"R": 1.0}])
    with pytest.raises(ValueError, match="unknown order parameter"):
        Ranges({"R": "unit"}, starts=[{"R": 0.5}], minimised=["q"])
    with pytest.raises(ValueError, match="fill no volume"):
        entropy_profile(hot(), 1.0, [0.5])


class Gardner(AbstractFreeEnergy):
    """Gibbs learning as on paper, with q = R² + (1 − R²) share."""

    alpha: jax.Array
    coordinates: ClassVar = Ranges({"R": "unit", "share": "unit"}, starts=[{"R": 0.5, "share": 0.3}], minimised="share")

    def entropic(self, order, quadrature):
        return jnp.log((1 - order["R"] ** 2) * (1 - order["share"])) / 2 + order["share"] / (1 - order["share"]) / 2

    def energetic(self, order, quadrature):
        bias = (1 - order["R"] ** 2) * order["share"]
        q = order["R"] ** 2 + bias
        return self.alpha * gaussian_average(
            lambda t: 2 * ndtr(order["R"] * t / jnp.sqrt(bias)) * log_ndtr(t * jnp.sqrt(q / (1 - q))),
            quadrature=quadrature,
        )

    def observables(self, order, quadrature):
        return Observables(generalization_error=jnp.arccos(order["R"]) / jnp.pi, entropy=self.value(order, quadrature))


class OnPaper(AbstractAnsatz):
    def regimes(self, model, alpha, solver):
        return [Regime(lambda model, alpha: Gardner(alpha))]


@pytest.mark.slow
def test_gibbs_learning_written_out_is_the_preset():
    alpha, gibbs = np.array([0.5, 5.0]), preset("gibbs")
    own, built_in = solve(Model(rule=gibbs.rule, ansatz=OnPaper()), alpha), solve(gibbs, alpha)
    assert own.generalization_error == pytest.approx(np.asarray(built_in.generalization_error), rel=1e-8)
    assert own.entropy == pytest.approx(np.asarray(built_in.entropy), rel=1e-8)
