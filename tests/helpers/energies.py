"""A free energy with an array of order parameters and a known minimum, for the tests of sweeps."""

import jax.numpy as jnp
import numpy as np

from jaxreplica import SweepOptions, sweep_extrema

AXES = {"a": np.geomspace(1e-2, 1e2, 59), "b": np.linspace(-1, 1, 50)}  # three blocks of a store


def wells(point, a, b):
    return point["x"] + a / point["x"] + jnp.sum((point["w"] - b * jnp.arange(3)) ** 2)


def sweep_wells(energy=wells, start=1.0, **options):
    initial = {"x": start, "w": np.zeros(3)}
    return sweep_extrema(energy, initial, ranges={"x": "positive"}, **AXES, options=SweepOptions(**options))


def assert_exact(data):
    assert data["converged"].all() and data["w"].dims == ("a", "b", "w_axis_0")
    a, b = np.meshgrid(*AXES.values(), indexing="ij")
    np.testing.assert_allclose(data["x"], np.sqrt(a), rtol=1e-12)
    np.testing.assert_allclose(data["w"], b[..., None] * np.arange(3), atol=1e-12)
