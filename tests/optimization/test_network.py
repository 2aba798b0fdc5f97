import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxreplica import Potential, preset
from jaxreplica._backend.switches import Switches
from jaxreplica.optimization.potentials import SoftplusNetwork, fit_network

pytestmark = pytest.mark.symmetric

STABILITIES = jnp.linspace(-1.5, 2.5, 41)


def distance(network, potential):
    """The spread of the difference, as a share of the potential's own."""
    wanted = potential(STABILITIES)
    return np.ptp(jax.vmap(network)(STABILITIES) - wanted) / np.ptp(wanted)


@pytest.mark.parametrize(
    ("name", "allowed"),
    [("logistic", 1e-14), ("hebb", 1e-14), ("perceptron", 0.02), ("adatron", 0.02), ("square", 0.02)],
)
def test_a_network_starts_near_each_convex_preset_and_is_convex(name, allowed):
    rule = preset(name).rule
    network = fit_network(rule, 5, convex=False)
    assert distance(network, rule) < allowed
    assert np.all(network.heights >= 0)
    assert (network.drift is not None) == (name in ("hebb", "square"))


def test_negative_heights_serve_a_sigmoid_unless_they_are_forbidden():
    def sigmoid(stability):
        return jax.nn.sigmoid(-3 * stability)

    assert distance(fit_network(sigmoid, 5, convex=False), sigmoid) < 0.02
    assert np.all(fit_network(sigmoid, 5, convex=True).heights >= 0)


@pytest.mark.parametrize(
    ("potential", "cause"), [(lambda d: jnp.where(d < 0, jnp.inf, 0.0), "wall"), (jnp.ones_like, "constant")]
)
def test_a_potential_that_no_network_resembles_is_refused(potential, cause):
    with pytest.raises(ValueError, match=cause):
        fit_network(potential, 5, convex=False)


def test_a_flat_tail_may_tilt_either_way():
    # The best potential for label noise is flat on the left, so a search keeps crossing this boundary.
    potential = Potential(lambda d: jax.nn.sigmoid(-d) + 5e-4 * d)
    assert potential(-1e2) > 0 > potential(-1e4)


@pytest.mark.parametrize("shape", [(), (5,), (3,), (2, 5)])
def test_the_network_gives_a_value_for_each_stability(shape):
    heights, places, sharpness = np.random.default_rng(0).random((3, 5))
    stabilities = np.random.default_rng(1).normal(size=shape)
    units = [
        h / s * np.log1p(np.exp(s * (p - stabilities))) for h, p, s in zip(heights, places, sharpness, strict=True)
    ]
    values = SoftplusNetwork(*map(jnp.asarray, (heights, places, sharpness, 0.3)))(stabilities)
    np.testing.assert_allclose(values, sum(units) + 0.3 * stabilities, rtol=1e-13, strict=True)


def test_the_network_is_known_to_have_no_kinks():
    assert Switches(SoftplusNetwork(*jnp.ones((3, 5)))).tally.kinks == 0
