import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxreplica.optimization.descent import descend

pytestmark = pytest.mark.symmetric


def bowl(point):
    return 1 + jnp.sum((point - 1) ** 2), 2 * (point - 1)


@pytest.mark.parametrize(
    "optimizer",
    [
        None,
        optax.lbfgs(memory_size=2),
        optax.sgd(2.0),
        optax.lookahead(optax.sgd(2.0), sync_period=3, slow_step_size=0.8),
        optax.chain(optax.clip(1.0), optax.lookahead(optax.sgd(2.0), sync_period=3, slow_step_size=0.8)),
        optax.contrib.sam(optax.sgd(2.0), optax.sgd(0.1)),
        optax.sgd(optax.linear_schedule(0, 2.0, 2, transition_begin=15)),
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(10)),
    ],
)
def test_optimisers_with_and_without_a_line_search_reach_the_minimum(optimizer):
    path = descend(bowl, jnp.array([-1.0, 2.0]), optimizer, steps=60, tolerance=1e-9)
    assert path.ending == "settled"
    assert path.values[0] == 6
    np.testing.assert_allclose(path.points[-1], 1, atol=1e-4)


@pytest.mark.parametrize(
    ("optimizer", "spoilt"),
    [(None, 0), pytest.param(None, 1, marks=pytest.mark.slow), (optax.sgd(30.0), 0), (optax.sgd(30.0), 1)],
    ids=["line search, value", "line search, gradient", "value", "gradient"],
)
def test_no_step_lands_where_the_objective_fails_and_a_wall_is_not_called_settled(optimizer, spoilt):
    def walled(point):
        parts = list(bowl(point))
        parts[spoilt] = jnp.where(point[0] > 0.5, jnp.nan, parts[spoilt])
        return parts

    path = descend(walled, jnp.array([-1.0, 1.0]), optimizer, steps=60, tolerance=1e-5)
    assert path.ending == "blocked"
    assert np.isfinite(path.values).all()
    assert 0.49 < max(point[0] for point in path.points) <= 0.5


def test_the_step_limit_is_reported():
    path = descend(bowl, jnp.zeros(2), optax.adam(0.01), steps=3, tolerance=1e-5)
    assert (path.ending, len(path.points)) == ("step limit", 4)


def test_an_optimiser_that_needs_more_than_gradients_is_refused_by_name():
    with pytest.raises(ValueError, match=r"optimizer cannot be used.*obj_fn"):
        descend(bowl, jnp.zeros(2), optax.contrib.sophia(0.1), steps=3, tolerance=1e-5)
