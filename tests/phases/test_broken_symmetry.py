"""Transitions and branches with default settings, where replica symmetry is broken."""

import numpy as np
import pytest

from jaxreplica import branches, phase_boundaries, preset, solve, transitions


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


def test_the_line_of_instability_starts_at_the_capacity():
    data = phase_boundaries(gibbs, alpha=(1, 20), temperature=(0, 0.25), label_noise=0.1)
    line = data.isel(point=data["kind"].values == "instability")
    assert np.interp([0, 0.2], line["temperature"], line["alpha"]) == pytest.approx([2.992286, 7.791837], rel=1e-6)
    assert {region[0] for region in data.attrs["regions"]} == {"replica symmetric", "broken symmetry"}


def test_a_scan_of_the_noise_finds_the_capacity():
    events = transitions(gibbs, alpha=2.992286007, label_noise=(0.05, 0.2))
    assert {event.kind: event.value for event in events} == pytest.approx({"capacity": 0.1, "instability": 0.1})


@pytest.mark.slow
def test_a_plane_without_alpha():
    data = phase_boundaries(gibbs, alpha=7.791837, temperature=(0.1, 0.4), label_noise=(0.05, 0.3))
    assert np.interp(0.1, data["label_noise"], data["temperature"]) == pytest.approx(0.2, rel=1e-6)
    assert [region[0] for region in data.attrs["regions"]] == ["broken symmetry", "replica symmetric"]


@pytest.mark.slow
def test_the_capacity_of_a_broken_version_space_is_a_line():
    data = phase_boundaries(gibbs, alpha=(3, 14), margin=(-1.0, -0.5))
    for kind, ends in (("capacity", [12.2806, 4.69660]), ("instability", [7.873560, 3.950701])):
        line = data.isel(point=data["kind"].values == kind)
        assert line["alpha"].values[[0, -1]] == pytest.approx(ends, rel=1e-4)
        for margin in (-0.93, -0.61):
            (event,) = (event for event in transitions(gibbs(margin=margin), (3, 14)) if event.kind == kind)
            assert np.interp(margin, line["margin"], line["alpha"]) == pytest.approx(event.alpha, rel=1e-4)
