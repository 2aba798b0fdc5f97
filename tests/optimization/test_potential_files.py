from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

from jaxreplica import Potential, load, load_potential, save
from jaxreplica.cli import run
from jaxreplica.optimization.potentials import potential_dataset

pytestmark = pytest.mark.symmetric

SAMPLE = Path(__file__).parent / "samples" / "potential-1.csv"


class Ramp(eqx.Module):
    slopes: jax.Array
    power: int = eqx.field(static=True, default=2)

    def __call__(self, stability):
        return jnp.sum(self.slopes) * jnp.maximum(1 - stability, 0.0) ** self.power


def test_the_first_format_still_loads():
    table = load(SAMPLE)
    np.testing.assert_allclose(load_potential(SAMPLE)(table["stability"].values), table["potential"], atol=1e-12)
    assert table.attrs["search"]["confirmed"]


@pytest.mark.parametrize("suffix", [".nc", ".csv"])
def test_your_own_module_comes_back_exactly_given_its_like(suffix, tmp_path):
    potential, path = Potential(Ramp(jnp.array([0.1, 1 / 3])), kinks=[1.0], temperature=0.2), tmp_path / f"v{suffix}"
    save(potential_dataset(potential), path)
    assert eqx.tree_equal(load_potential(path, like=Ramp(jnp.ones(2))), potential)


@pytest.mark.parametrize(
    ("like", "cause"),
    [
        (lambda: None, "your own module Ramp"),
        (lambda: Ramp(jnp.ones(3)), "shapes"),
        (lambda: Ramp(jnp.ones(2), power=3), "does not have the values"),
    ],
)
def test_a_wrong_like_is_refused(like, cause, tmp_path):
    save(potential_dataset(Potential(Ramp(jnp.ones(2)), kinks=[1.0])), tmp_path / "v.nc")
    with pytest.raises(ValueError, match=cause):
        load_potential(tmp_path / "v.nc", like=like())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda saved: saved.update(version=2), "upgrade"),
        (lambda saved: saved.pop("kinks"), "damaged"),
        (lambda saved: saved["numbers"]["places"].reverse(), "edited"),
    ],
)
def test_a_changed_description_is_refused(change, cause, tmp_path):
    data = load(SAMPLE)
    change(data.attrs["potential"])
    save(data, tmp_path / "v.nc")
    with pytest.raises(ValueError, match=cause):
        load_potential(tmp_path / "v.nc")


def test_other_results_are_not_taken_for_a_potential(tmp_path):
    save(xr.Dataset({"potential": ("stability", [1.0, 0.0])}), tmp_path / "r.nc")
    with pytest.raises(ValueError, match="holds no potential"):
        load_potential(tmp_path / "r.nc")


def test_commands_plot_a_saved_potential_and_refuse_to_change_its_rule(capsys, tmp_path):
    assert run(["plot", str(SAMPLE), "--out", str(tmp_path / "v.svg")]) == 0
    assert "stability Δ" in (tmp_path / "v.svg").read_text(encoding="utf-8")
    assert run(["sweep", str(SAMPLE), "--alpha", "2", "--margin", "1"]) == 2
    assert "no use for --margin" in capsys.readouterr().err
