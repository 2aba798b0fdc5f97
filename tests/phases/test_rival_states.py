"""Each `branch=` of `solve` against the traced curves, which share neither its starts nor its ranking."""

import functools

import numpy as np
import pytest

from jaxreplica import Status, preset, solve
from jaxreplica.phases.landscape import explore

pytestmark = pytest.mark.symmetric

SLOW = pytest.mark.slow
PICK = {"dominant": max, "uninformed": max, "informed": min}


def ising(temperature, label_noise=0.0, input_noise=0.0, margin=0.0):
    noises = {"label_noise": label_noise, "input_noise": input_noise}
    return preset("gibbs", weights="ising", temperature=temperature, margin=margin, **noises)


def wedge(width, temperature=0.0, label_noise=0.0, input_noise=0.0):
    return preset("gibbs", wedge=width, temperature=temperature, label_noise=label_noise, input_noise=input_noise)


CASES = {
    "frozen up to its spinodal": (lambda: ising(0.2), (1.2, 1.4, 1.65, 1.666, 1.668)),
    "frozen beside the teacher": (lambda: ising(0.14, input_noise=0.037), (1.0, 1.063, 1.3, 1.7, 3.5)),
    "frozen with a margin": (lambda: ising(0.23, 0.02, margin=-0.01), (1.2, 1.74, 2.68)),
    "behind a barrier too near to trace": (lambda: ising(0.0513, 0.289), (0.6, 1.3, 3.1)),
    "realisable with slack": (lambda: ising(0.0, margin=-0.208), (0.72, 1.4, 2.05, 4.3)),
    "realisable": (lambda: ising(0.0), (1.2, 1.3, 1.49, 1.5)),
    "loop": (lambda: wedge(1.5), (2.0, 2.08, 2.2, 2.339, 2.4)),
    "nearly blind and undercut": (lambda: wedge(1.1368), (6.9, 8.45, 11.3)),
    "undercut until its replicon turns": (lambda: wedge(1.04115, 0.0, 0.0324), (7.45, 7.6, 8.0)),
    "closed curve within a cell": (lambda: wedge(1.7744, 0.06797, 0.03177, 0.07392), (5.0, 6.405, 6.663)),
    "warm wedge": (lambda: wedge(0.8, 0.3, 0.02), (4.0, 6.0, 9.0)),
}


@functools.cache
def spans(case):
    model, alphas = CASES[case]
    landscape = explore(model(), (0.9 * alphas[0], 1.1 * alphas[-1]))
    assert not landscape.doubts
    return landscape.spans


# Each branch of each kind of weights is a compilation of its own.
@pytest.mark.parametrize(
    ("case", "branch"),
    [
        pytest.param(case, branch, marks=() if "frozen" in case and branch == "uninformed" else SLOW)
        for case in CASES
        for branch in PICK
    ],
)
def test_solve_finds_the_traced_state(case, branch):
    model, alphas = CASES[case]
    kinds = ("dominant",) if branch == "dominant" else ("dominant", "metastable")
    for alpha in alphas:
        present = [
            span.segment.state(alpha) for span in spans(case) if span.kind in kinds and span.low < alpha < span.high
        ]
        expected, found = (
            PICK[branch](present, key=lambda state: state["generalization_error"]),
            solve(model(), alpha, branch=branch),
        )
        for name in ("generalization_error", "self_overlap", "energy", "replicon"):
            assert getattr(found, name) == pytest.approx(expected[name], rel=1e-7, abs=1e-10), (alpha, name)


def test_the_uninformed_branch_stays_frozen_where_no_liquid_is_stable():
    assert solve(ising(0.2), 1.65, branch="uninformed").generalization_error == pytest.approx(0.15669, abs=2e-6)


@SLOW
def test_a_wedge_converges_right_up_to_its_capacity():
    for alpha in (9.7108, *(9.710884086853 * (1 - np.geomspace(1e-5, 3e-7, 4)))):
        assert solve(wedge(1.0, label_noise=0.05), alpha).teacher_overlap == pytest.approx(0.12826, abs=5e-6)


@SLOW
def test_a_peak_at_a_kink_is_not_replaced_by_another_state():
    assert solve(wedge(1.0, label_noise=0.05), 6.5).status == Status.SINGULAR
