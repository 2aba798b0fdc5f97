import jax
import mpmath
import numpy as np
import pytest

from jaxreplica._backend.elementary import log, log1p

RANDOM = np.random.default_rng(0)
SMALL = RANDOM.choice([-1, 1], 500) * 10 ** RANDOM.uniform(-20, 0, 500)
WIDE = np.concatenate([10 ** RANDOM.uniform(-307, 308, 500), RANDOM.uniform(0.3, 3, 1000)])


@pytest.mark.parametrize(
    ("ours", "exact", "x"),
    [(log, mpmath.log, np.concatenate([WIDE, 1 + SMALL])), (log1p, mpmath.log1p, np.concatenate([WIDE, SMALL]))],
    ids=["log", "log1p"],
)
def test_logarithms_hold_to_the_last_places(ours, exact, x):
    with mpmath.workdps(40):
        expected = np.array([float(exact(mpmath.mpf(value))) for value in x])
    np.testing.assert_allclose(ours(x), expected, rtol=6e-16, atol=0)


def test_logarithms_have_numpys_limits():
    x = np.array([-np.inf, -2.0, -1.0, -0.0, 0.0, 1.0, np.inf, np.nan])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(log(x), np.log(x), rtol=3e-16)
        np.testing.assert_allclose(log1p(x), np.log1p(x), rtol=3e-16)


def test_logarithms_have_their_slopes():
    assert (jax.grad(log)(4.0), jax.grad(log1p)(4.0)) == (0.25, 0.2)
