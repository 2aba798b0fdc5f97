"""An ansatz's second stage runs only for the points that need it, and has derivatives of any order."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxreplica import AbstractAnsatz, AbstractRule, Model, Observables, Regime, solve
from jaxreplica.saddle.theory import AbstractKnownState

TRACED, RUN = [], []


class Number(AbstractRule):
    value: jax.Array


class Linear(AbstractKnownState):
    slope: jax.Array
    alpha: jax.Array

    def observables(self, order, quadrature):
        return Observables(generalization_error=self.slope * self.alpha, free_entropy=0.0)


class CubicPastOne(AbstractAnsatz):
    def regimes(self, model, alpha, solver):
        return [Regime(lambda model, alpha: Linear(model.rule.value, alpha))]

    def refines(self, model):
        return True

    def needs_refining(self, model, alpha, first):
        return first.generalization_error > 1

    def refined(self, model, alpha, first, solver):
        TRACED.append(alpha)
        jax.debug.callback(RUN.append, alpha)
        # Where it is not needed, it would give NaN.
        return dataclasses.replace(first, generalization_error=model.rule.value * alpha**3 + 0 * jnp.sqrt(alpha - 1))


def error(value, alpha):
    return solve(Model(rule=Number(jnp.asarray(value)), ansatz=CubicPastOne()), alpha).generalization_error


def test_it_is_compiled_at_its_first_use():
    TRACED.clear()
    assert jax.grad(error)(1.0, 0.5) == 0.5
    assert error(1.0, np.array([0.2, 0.4, 0.6])) == pytest.approx([0.2, 0.4, 0.6])
    assert not TRACED
    assert error(1.0, np.array([0.2, 2.0, 0.6])) == pytest.approx([0.2, 8.0, 0.6])


def test_only_the_points_in_need_pay_under_vmap():
    RUN.clear()
    slopes = jax.jit(jax.vmap(jax.grad(error, (0, 1)), (None, 0)))(1.0, jnp.array([0.5, 2.0, 0.7, 3.0]))
    assert np.array(slopes) == pytest.approx(np.array([[0.5, 8, 0.7, 27], [1, 12, 1, 27]]))
    jax.effects_barrier()
    assert set(map(float, RUN)) == {2.0, 3.0}


def test_it_has_a_hessian():
    assert np.array(jax.hessian(error, (0, 1))(1.0, 2.0)) == pytest.approx(np.array([[0, 12], [12, 12]]))
