"""Chains that have not mixed sample on."""

import numpy as np
import pytest

from jaxreplica import Status, preset, simulate

pytestmark = pytest.mark.symmetric


@pytest.mark.slow
def test_slow_chains_go_on_up_to_their_limit_and_leave_the_others_alone():
    def run(**options):
        model = preset("gibbs", temperature=0.5, label_noise=0.1)
        return simulate(model, 3.0, dimension=40, realizations=12, seed=0, samples=20, **options)

    short, full = run(max_iterations=59), run()
    slow = (short["status"] == Status.ITERATION_LIMIT).values
    assert slow.any() and not slow.all() and (short["iterations"] == 20).all()
    assert full["converged"].all() and (full["mixing"] < 1.2).all() and (full["iterations"][slow] >= 60).all()
    np.testing.assert_array_equal(full["teacher_overlap"][~slow], short["teacher_overlap"][~slow])
    assert abs(full["generalization_error"].mean() - 0.27912) < 0.02
