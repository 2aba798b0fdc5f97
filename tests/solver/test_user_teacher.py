"""A teacher written by a user, with only the four required methods, against reference values."""

import jax
import jax.numpy as jnp
import pytest
from points import assert_reference, reference_cases

from jaxreplica import AbstractTeacher, Model, preset, solve
from jaxreplica.numerics import Step, ndtr

pytestmark = pytest.mark.symmetric


class Flipping(AbstractTeacher):
    flip: jax.Array

    def likelihood(self, label, mean, variance):
        return self.flip + (1 - 2 * self.flip) * ndtr(label * mean / jnp.sqrt(variance))

    def steps(self, variance):
        return [Step(0.0, jnp.sqrt(variance))]

    def noiseless(self):
        return Flipping(jnp.float64(0.0))

    def sample(self, key, field):
        return jnp.where((field > 0) != jax.random.bernoulli(key, self.flip, field.shape), 1.0, -1.0)


CASES = [case for case in reference_cases(["gibbs"]) if "input_noise" not in case.values[0]["parameters"]]


@pytest.mark.parametrize("case", CASES)
def test_it_gives_the_reference_values_in_every_regime(case):
    given = {"temperature": 0.0, "label_noise": 0.0} | case["parameters"]
    rule = preset("gibbs", temperature=given["temperature"]).rule
    assert_reference(case, solve(Model(teacher=Flipping(jnp.float64(given["label_noise"])), rule=rule), case["alpha"]))


@pytest.mark.parametrize("name", ["bayes", "optimal"])
def test_the_bayes_rules_refuse_a_teacher_that_is_not_declared_symmetric(name):
    with pytest.raises(ValueError, match="symmetric"):
        solve(Model(teacher=Flipping(jnp.float64(0.1)), rule=preset(name).rule), 2.0)
