"""A subclass is simulated as the teacher that its likelihood describes, or refused."""

import jax
import jax.numpy as jnp
import pytest

from jaxreplica import AbstractTeacher, Model, SignTeacher, preset, simulate, solve

pytestmark = pytest.mark.symmetric


def selecting():
    return SignTeacher(selection_threshold=0.8)


class Forgetful(AbstractTeacher):
    """It selects in its likelihood, and inherits the rest."""

    def likelihood(self, label, mean, variance):
        return selecting().likelihood(label, mean, variance)

    def steps(self, variance):
        return selecting().steps(variance)

    def noiseless(self):
        return self

    def sample(self, key, field):
        return jnp.sign(field)


class Declared(Forgetful):
    selective = True


class Sampling(Declared):
    def sample_fields(self, key, shape):
        return selecting().sample_fields(key, shape)


class Complete(Sampling):
    def unselected(self):
        return SignTeacher()


class Noisy(Complete):
    def sample(self, key, field):
        return jnp.sign(field) * jnp.where(jax.random.uniform(key, field.shape) < 0.03, -1, 1)


def run(teacher):
    return simulate(Model(teacher=teacher, rule=preset("hebb").rule), 2.0, dimension=100, realizations=40, seed=0)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (Forgetful, "needs selective = True"),
        (Declared, r"Declared\.sample_fields does not draw"),
        (Sampling, r"do not sum to 1 for Sampling\.unselected"),
        (Noisy, r"Noisy\.sample does not draw"),
    ],
)
def test_a_sampler_that_contradicts_the_likelihood_is_refused(kind, words):
    with pytest.raises(ValueError, match=words):
        run(kind())


@pytest.mark.slow
def test_a_consistent_teacher_selects():
    theory = float(solve(preset("hebb", selection_threshold=0.8), 2.0).generalization_error)
    assert run(Complete())["generalization_error"].mean().item() == pytest.approx(theory, abs=0.005)
