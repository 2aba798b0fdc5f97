"""Random losses and teachers with nothing declared, against a scan of the whole free energy.

`pytest -m slow -s tests/solver/test_random_parts.py` runs the whole survey, and prints its figures.
"""

import numpy as np
import pytest
from random_parts import draw, errors, slopes

pytestmark = pytest.mark.symmetric

# The scan's own errors in R and in the score of one example stay below these. Another basin is off by far more.
ALLOWED = (2e-3, 2e-5)


@pytest.mark.parametrize("seed", [0, 1, 2, 147, 164, 292])
def test_a_random_loss_has_the_ground_state_of_the_scan(seed):
    case = draw(seed, teacher=False, heated=False)._replace(temperature=None)
    found = case.solve()
    assert found.converged
    np.testing.assert_array_less(errors(case, found), ALLOWED)


@pytest.mark.slow
def test_a_state_whose_q_lies_on_another_sheet_is_found():
    case = draw(68, teacher=False, heated=True)
    np.testing.assert_array_less(errors(case, case.solve()), ALLOWED)


@pytest.mark.slow
@pytest.mark.parametrize(("teacher", "count"), [(False, 300), (True, 100)])
def test_none_is_wrong_and_few_are_flagged(teacher, count):
    cases = [draw(seed, teacher=teacher, heated=heated) for seed in range(count) for heated in (False, True)]
    measured = [errors(case, found) for case in cases if (found := case.solve()).converged]
    worst, flagged = np.max(measured, axis=0), len(cases) - len(measured)
    print(f"{flagged} of {len(cases)} flagged; greatest differences: {worst[0]:.1e} in R, {worst[1]:.1e} in the score")
    np.testing.assert_array_less(worst, ALLOWED)
    assert flagged <= 0.02 * len(cases)


@pytest.mark.slow
@pytest.mark.parametrize(("teacher", "heated"), [(False, None), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize("seed", range(20))
def test_gradients_match_finite_differences(teacher, heated, seed):
    case = draw(seed, teacher=teacher, heated=bool(heated))
    found, expected = slopes(case._replace(temperature=None) if heated is None else case, seed)
    assert found == pytest.approx(expected, rel=1e-5, abs=1e-6)
