"""Seeds, refusals, files, the plot and the command."""

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

from jaxreplica import AbstractAnsatz, AbstractRule, Model, Potential, load, plot, preset, simulate
from jaxreplica.cli.entry import run
from jaxreplica.simulation import average

pytestmark = pytest.mark.symmetric

SMALL = {"dimension": 40, "realizations": 5, "seed": 3}
HEBB = ["simulate", "hebb", "--label-noise", "0.1", "--dimension", "40", "--realizations", "5", "--seed", "3"]


def hebb(alpha, **options):
    return simulate(preset("hebb", label_noise=0.1), alpha, **(SMALL | options))


def test_a_seed_fixes_each_run_whatever_else_is_asked():
    first = hebb([2.0])
    xr.testing.assert_identical(first, hebb([2.0]))
    xr.testing.assert_identical(first, hebb([1.0, 2.0], realizations=19).isel(alpha=[1], realization=slice(5)))
    assert np.unique([first["teacher_overlap"], hebb([2.0], seed=4)["teacher_overlap"]]).size == 10


@pytest.mark.parametrize(
    ("name", "parameters", "options", "cause"),
    [
        ("annealed", {}, {}, "approximation"),
        ("optimal", {}, {}, "optimal_potential"),
        ("gibbs", {"wedge": 0.5}, {}, "wedge cannot be simulated at temperature 0"),
        ("gibbs", {"margin": -0.5}, {}, "negative margin"),
        ("gibbs", {"weights": "ising"}, {}, "at most 26"),
        ("gibbs", {}, {"algorithm": "hebb"}, "use sampler or perceptron-rule"),
        ("gibbs", {}, {"algorithm": "sampel"}, "did you mean sampler"),
        ("hebb", {"selection_threshold": 1}, {"inputs": "binary"}, "binary inputs"),
        ("hebb", {}, {"inputs": np.ones((80, 40))}, "draws its own examples"),
        ("hebb", {}, {"schedule": lambda time: -1}, "selection_threshold must be"),
        ("hebb", {}, {"dimension": 40.5}, "dimension must be a whole number"),
        ("hebb", {}, {"realizations": 0}, "realizations must be"),
        ("hebb", {}, {"dimension": 10**7}, "GB"),
        ("hebb", {}, {"alpha": 0}, "no example"),
        ("hebb", {}, {"alpha": np.nan}, "alpha must be"),
    ],
)
def test_refusals_name_the_cause(name, parameters, options, cause):
    with pytest.raises(ValueError, match=cause):
        simulate(preset(name, **parameters), **({"alpha": 2.0} | SMALL | options))


def test_a_users_theory_and_a_users_rule_are_refused_by_name():
    class Mine(AbstractAnsatz):
        def regimes(self, model, alpha, solver):
            return []

    class Patience(AbstractRule):
        pass

    with pytest.raises(ValueError, match="the ansatz Mine"):
        simulate(Model(rule=preset("hebb").rule, ansatz=Mine()), 2.0, **SMALL)
    with pytest.raises(ValueError, match="the rule Patience"):
        simulate(Model(rule=Patience()), 2.0, **SMALL)


def stepped(stability):
    return jnp.where(stability < 0.3, 1.0, 0.0) - stability


@pytest.mark.parametrize("kinks", [(), 1.0])
def test_descent_refuses_a_jump(kinks):
    rule = Potential(stepped, kinks=kinks)
    with pytest.raises(ValueError, match="cannot be minimised"):
        simulate(Model(rule=rule), 2.0, **SMALL)


def test_a_mean_that_lacks_runs_is_drawn_hollow():
    data = hebb([1.0, 2.0])
    data["converged"][1, 0] = False
    kept = data["generalization_error"].values[1, 1:]
    assert average(data)["standard_error"][1] == pytest.approx(kept.std(ddof=1) / 2)
    theory = xr.Dataset({"generalization_error": ("alpha", [0.5, 0.2])}, coords={"alpha": [0.0, 3.0]})
    ax = plot.error_bars(data, theory=theory, ax=Figure().add_subplot())
    full, hollow = (container.lines[0] for container in ax.containers)
    assert list(full.get_xdata()) == [1.0]
    assert list(hollow.get_ydata()) == pytest.approx([kept.mean()])
    assert hollow.get_markerfacecolor() == "white"
    assert full.get_color() == ax.lines[0].get_color()


@pytest.mark.parametrize("suffix", ["nc", "csv"])
def test_the_command_saves_what_python_gives(suffix, tmp_path, capsys):
    path = tmp_path / f"runs.{suffix}"
    assert run([*HEBB, "--alpha", "1,2", "--no-theory", "--out", str(path)]) == 0
    assert capsys.readouterr().out.count("5/5") == 2
    xr.testing.assert_equal(load(path).drop_vars("label_noise"), hebb([1.0, 2.0]))
    assert run(["plot", str(path)]) == 0
    assert path.with_suffix(".png").stat().st_size > 0


def test_the_command_prints_the_theory_beside_the_mean(capsys):
    assert run([*HEBB, "--alpha", "2"]) == 0
    names, cells = (line.split() for line in capsys.readouterr().out.splitlines())
    expected = np.arctan2(1, 0.8 * np.sqrt(4 / np.pi)) / np.pi
    assert float(cells[names.index("theory")]) == pytest.approx(expected, rel=1e-5)


def test_the_commands_exit_codes(capsys):
    rule = ["simulate", "gibbs", *HEBB[2:], "--alpha", "2", "--algorithm", "perceptron-rule", "--no-theory"]
    assert run([*rule, "--max-iterations", "1"]) == 1
    assert "iteration limit" in capsys.readouterr().err
    assert run([*HEBB, "--alpha", "2", "--temperature", "0,1"]) == 2
    assert "--temperature takes one value" in capsys.readouterr().err
