"""The replica-symmetric capacity of the Hopfield network at zero temperature: α = 0.138."""

import jax
import jax.numpy as jnp

from jaxreplica import Extremum, extremize
from jaxreplica.numerics import ndtr

RETRIEVAL = {"m": 0.97, "r": 1.4, "c": 0.15}  # overlap with the pattern, crosstalk, and c = β(1 − q)
RANGES = {"m": "positive", "r": "positive", "c": "unit"}


def energy(point: dict, alpha: float) -> jax.Array:
    m, r, c = point["m"], point["r"], point["c"]
    noise = jnp.sqrt(alpha * r)
    mean_field = m * (2 * ndtr(m / noise) - 1) + noise * jnp.sqrt(2 / jnp.pi) * jnp.exp(-((m / noise) ** 2) / 2)
    return m**2 / 2 + alpha / 2 * (1 + r * c - 1 / (1 - c)) - mean_field


def load(unknowns: dict) -> jax.Array:
    """α, with a Lagrange multiplier for each saddle-point equation: it is stationary at the greatest α."""
    slopes = jax.grad(energy)(unknowns["state"], unknowns["alpha"])
    return unknowns["alpha"] + sum(unknowns["multipliers"][name] * slopes[name] for name in slopes)


def capacity() -> Extremum:
    initial = {"alpha": 0.13, "state": RETRIEVAL, "multipliers": {"m": -1.0, "r": 1.0, "c": 1.0}}
    return extremize(load, initial, ranges={"alpha": "positive", "state": RANGES})


if __name__ == "__main__":
    print(f"at α = 0.1 the overlap is {extremize(energy, RETRIEVAL, 0.1, ranges=RANGES).point['m']:.6f}")
    last = capacity().point
    print(f"retrieval ends at α = {last['alpha']:.6f}, with overlap {last['state']['m']:.6f}")
