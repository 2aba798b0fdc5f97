"""The ranking task, against plain enumeration."""

import jax
import numpy as np
import pytest

from experiments import _ranking


def numbers(inputs):
    bits = (np.asarray(inputs) > 0).astype(np.int16).reshape(-1, 2, 10)
    return (bits @ (1 << np.arange(9, -1, -1))).T


def test_the_error_counts_every_input_but_the_ties():
    inputs = (2 * (np.arange(2**20)[:, None] >> np.arange(20) & 1) - 1).astype(np.int8)
    left, right = numbers(inputs)
    couplings = _ranking.PERFECT + 100 * np.random.default_rng(0).normal(size=20)
    wrong = np.sign(inputs @ couplings) != np.sign(left - right)
    assert _ranking.error(couplings) == wrong[left != right].mean()
    assert (_ranking.error(_ranking.PERFECT), _ranking.error(-_ranking.PERFECT)) == (0, 1)


def test_a_student_fits_its_own_examples_and_not_the_later_ones():
    patterns = _ranking.examples(jax.random.key(1))
    assert np.all(np.greater(*numbers(patterns)))
    right = patterns @ _ranking.learn(jax.random.key(2), patterns, 50) > 0
    assert right[:50].all()
    assert not right[50:].all()


def test_more_examples_than_are_drawn_are_refused():
    with pytest.raises(ValueError, match="at most 200"):
        _ranking.train([201], realizations=1, seed=0)
