"""Root finding reports what happened."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxreplica import Solver, Status
from jaxreplica.numerics.price import with_slope
from jaxreplica.numerics.search import bracketed_root
from jaxreplica.saddle.bracketed import Bracketed
from jaxreplica.saddle.newton import find_root


def root_of(equations, start, **settings):
    return jax.jit(lambda start: find_root(equations, start, Solver(**settings), step=Bracketed()))(np.array(start))


def test_plateaus_on_which_plain_newton_diverges():
    found = root_of(lambda x, _: -jnp.arctan(jnp.stack([x[0] - 20 + x[1] / 2, 5 * (x[1] + 4)])), [0.0, 0.0])
    assert found.status == Status.CONVERGED
    np.testing.assert_allclose(found.point, [22, -4], rtol=1e-12)


def test_the_iteration_retreats_from_nan():
    found = root_of(lambda x, _: jnp.log(3 - x), [9.0])
    assert found.status == Status.CONVERGED
    assert found.point[0] == pytest.approx(2, rel=1e-12)


@pytest.mark.parametrize(
    ("equations", "settings", "status"),
    [
        (lambda x, _: jnp.exp(-x), {}, Status.ITERATION_LIMIT),
        (lambda x, _: jnp.where(x < 1, 1.0, -1.0) - x / 10, {"max_iterations": 1000}, Status.SINGULAR),
        (lambda x, _: x * jnp.nan, {}, Status.NOT_FINITE),
        (lambda x, _: 10 - x, {"max_iterations": 2}, Status.ITERATION_LIMIT),
        (lambda x, quadrature: 1e-4 / quadrature.fineness - x, {}, Status.INACCURATE_QUADRATURE),
    ],
    ids=["root at infinity", "jump", "nan", "few iterations", "slow quadrature"],
)
def test_a_false_root_is_never_converged(equations, settings, status):
    assert root_of(equations, [0.5], **settings).status == status


def test_bracketed_roots_stop_at_the_ends_and_pass_nan_on():
    targets = np.array([-1e9, -8.0, 0.0, 1e-3, 1e9, np.nan])
    found = bracketed_root(with_slope(lambda x: x**3 - targets), -100.0, 100.0, jnp.ones(targets.size))
    np.testing.assert_allclose(found, np.clip(np.cbrt(targets), -100, 100), atol=1e-12)


def test_a_pole_at_the_end_of_the_bracket_is_no_root():
    fields = np.array([-3.0, -0.1, 0.5])
    found = bracketed_root(with_slope(lambda x: x - fields - 1 / x), 1e-13, 100.0, jnp.asarray(fields))
    np.testing.assert_allclose(found, (fields + np.hypot(fields, 2)) / 2, rtol=1e-12)


@pytest.mark.parametrize("settings", [{"tolerance": 0}, {"tolerance": np.nan}, {"nodes": 1}, {"max_iterations": 1.5}])
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Solver(**settings)
