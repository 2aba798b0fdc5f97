"""Losses as users write them, for NumPy or JAX, and one module that holds them all so that it compiles once."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import oracle

from jaxreplica import Model, Potential, SignTeacher, solve

# Each name has the loss, given the array library and the stability, and the places of its kinks.
COSTS = {
    "hinge": (lambda xp, d: xp.maximum(1 - d, 0), [1.0]),
    "huber": (lambda xp, d: xp.where(abs(1 - d) < 0.5, (1 - d) ** 2 / 2, abs(1 - d) / 2 - 0.125), [0.5, 1.5]),
    "exponential": (lambda xp, d: xp.exp(-d), []),
    "sigmoid": (lambda xp, d: (1 - xp.tanh(2 * d)) / 2, []),
    "ramp": (lambda xp, d: xp.clip(1 - d, 0, 2), [-1.0, 1.0]),
    "naive logistic": (lambda xp, d: xp.log(1 + xp.exp(-d)), []),
    "power": (lambda xp, d: xp.where(d < 1, (1 - d) ** 1.5, 0), [1.0]),
    "step": (lambda xp, d: xp.where(d < 0.5, 1.0, 0.0), [0.5]),
    "wall": (lambda xp, d: xp.where(d < 0, math.inf, xp.exp(-d)), [0.0]),
    "barrier": (lambda xp, d: xp.where(d > 0, d / 2 - xp.log(d), math.inf), [0.0]),
    "two wells": (lambda xp, d: (d * d - 1) ** 2 / 4 - 0.3 * d, []),
}


class Chosen(eqx.Module):
    """The loss with this index in `COSTS`, times a factor."""

    index: jax.Array
    factor: float = 1.0

    def __call__(self, stability):
        losses = [loss(jnp, stability) for loss, _ in COSTS.values()]
        return self.factor * jax.lax.select_n(self.index, *map(jnp.float64, losses))


def user_model(name, *, temperature=0.0, label_noise=0.0, input_noise=0.0):
    """A model of one structure, with nothing declared."""
    loss = Chosen(jnp.int32(list(COSTS).index(name)))
    return Model(
        teacher=SignTeacher(label_noise=label_noise, input_noise=input_noise),
        rule=Potential(loss, temperature=temperature),
    )


def solved_and_expected(name, alpha, *, temperature=0.0, **noise):
    """The package's solution, and the oracle's fields beside it if it converged."""
    found = solve(user_model(name, temperature=temperature, **noise), alpha)
    if not found.converged:
        return found, {}
    loss, kinks = COSTS[name]
    q, overlap, teacher = float(found.self_overlap), float(found.teacher_overlap), oracle.Noise(**noise)

    def cost(stability):
        with np.errstate(invalid="ignore", divide="ignore"):
            return loss(np, stability)

    if temperature > 0:
        return found, oracle.thermal_state(cost, kinks, teacher, alpha, temperature, q, overlap)
    if q == 1:
        return found, oracle.ground_state(cost, kinks, teacher, alpha, float(found.susceptibility), overlap)
    if cost(np.float64(5.0)) == 0:  # least on a half-line: the version space
        return found, oracle.thermal_state(
            lambda d: np.where(cost(d) > 0, np.inf, 0), kinks, teacher, alpha, 1, q, overlap
        )
    return found, oracle.interpolator(cost, teacher, alpha)
