"""Transitions and branches with default settings, where replica symmetry is broken."""

import numpy as np
import pytest

from jaxreplica import branches, preset, solve, transitions


def gibbs(**given):
    return preset("gibbs", **{"label_noise": 0.5, "margin": 0.0, "temperature": 0.0} | given)


def test_a_continuous_instability_stays_where_the_replicon_vanishes():
    (event,) = transitions(gibbs(label_noise=0.1, temperature=0.2), (5, 10))
    assert (event.kind, event.alpha) == ("instability", pytest.approx(7.791837, rel=1e-6))


def test_the_dominant_branch_is_the_equilibrium():
    curves = branches(gibbs(label_noise=0.1), (9, 10), tolerance=0.1)
    assert (curves["rsb_steps"] == np.inf).all()
    assert curves["generalization_error"][-1].item() == pytest.approx(0.127872, rel=1e-4)
    assert (np.diff(curves["overlaps"].values) >= 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("high", [13.0, 20.0])  # the symmetric capacity is 13.27
def test_a_broken_version_space_runs_out_sooner(high):
    unstable, capacity = transitions(gibbs(margin=-1.0), (5, high))
    assert (unstable.kind, unstable.alpha) == ("instability", pytest.approx(7.873560, rel=1e-6))
    assert (capacity.kind, capacity.alpha) == ("capacity", pytest.approx(12.2806, rel=1e-4))
    assert capacity.error_below == pytest.approx(0.5)


@pytest.mark.slow
def test_a_jump_comes_before_the_instability():
    (event,) = transitions(gibbs(margin=-2.5), (250, 335))
    assert (event.kind, event.alpha) == ("instability", pytest.approx(287, abs=0.5))
    assert solve(gibbs(margin=-2.5), event.alpha).replicon > 0.1
