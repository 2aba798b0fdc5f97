"""A theory in closed form, with an array of order parameters and a second stage, for the tests of sweeps."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxreplica import AbstractAnsatz, AbstractFreeEnergy, AbstractRule, Model, Observables, Ranges, Regime

AXES = {"alpha": np.linspace(0.01, 3, 59), "slope": np.linspace(0.1, 1, 50)}  # three blocks of a store
SETTINGS = {"stretch": 1.0, "power": 3}
TRACED = []


class Slope(AbstractRule):
    value: jax.Array


class Parabola(AbstractFreeEnergy):
    """Its maximum is at w = (1, 2) slope α."""

    slope: jax.Array
    alpha: jax.Array
    coordinates = Ranges({"w": "real"}, starts=[{"w": np.zeros(2)}])

    def entropic(self, order, quadrature):
        return -jnp.sum(order["w"] ** 2) / 2

    def energetic(self, order, quadrature):
        return self.alpha * self.slope * (order["w"][0] + 2 * SETTINGS["stretch"] * order["w"][1])

    def observables(self, order, quadrature):
        return Observables(generalization_error=order["w"][0], free_entropy=self.value(order, quadrature))


class CubicPastOne(AbstractAnsatz):
    def regimes(self, model, alpha, solver):
        return [Regime(lambda model, alpha: Parabola(model.rule.value, alpha))]

    def refines(self, model):
        return True

    def needs_refining(self, model, alpha, first):
        return first.generalization_error > 1

    def refined(self, model, alpha, first, solver):
        TRACED.append(alpha)
        error = first.order_parameters["w"][0] * alpha ** SETTINGS["power"] / model.rule.value
        return dataclasses.replace(
            first, generalization_error=error, order_parameters={"w": -first.order_parameters["w"]}
        )


def staged(slope):
    return Model(rule=Slope(jnp.asarray(slope, float)), ansatz=CubicPastOne())


def assert_exact(data):
    alpha, slope = np.meshgrid(data["alpha"], data["slope"], indexing="ij")
    first = alpha * slope
    assert (data["status"] == 0).all()
    np.testing.assert_allclose(data["generalization_error"], np.where(first > 1, alpha**4, first), rtol=1e-10)
    if "w" in data:
        np.testing.assert_allclose(data["w"], np.where(first > 1, -first, first)[..., None] * [1, 2], rtol=1e-10)
