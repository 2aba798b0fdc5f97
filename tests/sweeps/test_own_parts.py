"""Sweeps of models with a user's parts: what is built and compiled for them, and how often."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxreplica import FreeWeights, Model, Potential, SignTeacher, Solver, Spectrum, preset, sweep
from jaxreplica._backend.programs import chunk_program
from jaxreplica.sweeps.families import once_for_each_row
from jaxreplica.sweeps.grid import make_grid
from jaxreplica.sweeps.models import ModelProblem

pytestmark = pytest.mark.symmetric


def rows_of(what, **axes):
    return ModelProblem(what, make_grid({"alpha": [1.0, 2.0], **axes}), "dominant", Solver()).rows


class Repeating(SignTeacher):
    link: Callable = jnp.square
    count: int = 2
    kind: str = "noisy"

    def likelihood(self, label, mean, variance):
        noise = sum(self.link(self.flip) for _ in range(self.count)) if self.kind == "noisy" else 0.0
        return SignTeacher(label_noise=noise).likelihood(label, mean, variance)


def test_a_part_may_hold_functions_integers_and_words():
    def build(root):
        return Model(teacher=Repeating(label_noise=root), rule=preset("hebb").rule)

    expected = np.arctan2(1, (1 - 4 * 0.3**2) * np.sqrt(4 / np.pi)) / np.pi
    assert sweep(build(0.3), alpha=2)["generalization_error"] == pytest.approx(expected)
    assert sweep(build, alpha=2, root=0.3)["generalization_error"] == pytest.approx(expected)


def test_closures_over_a_keyword_share_a_program_if_they_compute_the_same():
    def family(shift):
        return lambda gain: Model(rule=Potential(lambda stability: jax.nn.softplus(shift - gain * stability)))

    first, again, other = (rows_of(family(shift), gain=[1.0, shift + 2]) for shift in (1.0, 1.0, 2.0))
    assert first == again != other


def test_a_derivative_rule_that_closes_over_a_keyword_is_refused_by_name():
    def build(rate):
        cost = jax.custom_jvp(lambda stability: jnp.exp(-rate * stability))
        cost.defjvps(lambda change, value, _: -rate * value * change)
        return Model(rule=Potential(cost))

    with pytest.raises(TypeError, match="custom_jvp"):
        sweep(build, alpha=2, rate=[1, 3])


def test_a_chunk_holds_fewer_points_of_a_model_with_big_arrays():
    usual = preset("least-squares", ridge=0.1)
    weights = FreeWeights(ridge=0.1, inputs=Spectrum(1 / np.arange(1.0, 10_001)))
    model = Model(teacher=usual.teacher, weights=weights, rule=usual.rule)
    _, ((_, _, _, _, *leaves), _) = chunk_program(rows_of(model), 1, jax.devices("cpu")[:1])
    assert 10**6 < sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) < 10**7


@pytest.mark.parametrize("keywords", [[], ["a"], ["a", "b"], ["b", "alpha"]])
@pytest.mark.parametrize("count", [1, 5, 20, 700])
def test_each_point_gets_its_own_row_and_repeated_rows_are_built_once(keywords, count):
    def prepare(values):
        sizes.append(len(values["alpha"]))
        return [values[keyword] for keyword in keywords]

    sizes, random = [], np.random.default_rng(count)
    values = {name: random.choice([-0.0, 0.0, 1.5, np.nan], count) for name in ("a", "b")}
    values["alpha"] = random.random(count)
    by_rows = once_for_each_row(prepare, keywords)
    for given in (values, {name: column[::-1] for name, column in values.items()}):
        assert [leaf.tobytes() for leaf in by_rows(given)] == [given[keyword].tobytes() for keyword in keywords]
    assert len(sizes) == 1
    assert sizes[0] <= (max(8, count) if "alpha" in keywords else 8 ** max(1, len(keywords)))
