"""The spherical 3-spin glass, of covariance q³/2, with one step of replica symmetry breaking: T = 0.586."""

import jax
import jax.numpy as jnp

from jaxreplica import Extremum, extremize


def free_energy(point: dict, temperature: float) -> jax.Array:
    """Replicas form blocks of size m, with overlap q inside a block and 0 between blocks."""
    q, m = point["q"], point["m"]
    entropy = ((m - 1) * jnp.log1p(-q) + jnp.log1p(-(1 - m) * q)) / (2 * m)
    return -(1 - (1 - m) * q**3) / (4 * temperature) - temperature * entropy


def glass(temperature: float) -> Extremum:
    initial = {"q": 1 - 0.58 * temperature, "m": 1.5 * temperature}
    return extremize(free_energy, initial, temperature, ranges="unit")


def onset(unknowns: dict) -> jax.Array:
    """T, with a Lagrange multiplier for ∂f/∂m = 0 at m = 1: it is stationary at the highest T that has a glass."""
    slopes = jax.grad(free_energy)({"q": unknowns["q"], "m": 1.0}, unknowns["temperature"])
    return unknowns["temperature"] + unknowns["multiplier"] * slopes["m"]


def transition() -> Extremum:
    initial = {"temperature": 0.5, "q": 0.7, "multiplier": -1.0}
    return extremize(onset, initial, ranges={"temperature": "positive", "q": "unit"})


if __name__ == "__main__":
    found = transition().point
    print(f"the glass appears at T = {found['temperature']:.6f}, with q = {found['q']:.6f}")
    for temperature in (0.1, 0.3, 0.5):
        state = glass(temperature)
        print(f"T = {temperature}: q = {state.point['q']:.6f}, m = {state.point['m']:.6f}, f = {state.value:.6f}")
