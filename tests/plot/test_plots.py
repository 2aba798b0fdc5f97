import io
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

from jaxreplica import PotentialResult, plot, preset
from jaxreplica.results import make_dataset

pytestmark = pytest.mark.symmetric


def results(**axes):
    """A stand-in for a sweep: ε = 1/(2 + α) plus the other parameters, unstable past α = 10."""
    data = xr.Dataset(coords=axes, attrs={"preset": "gibbs"})
    error = 1 / (2 + data["alpha"]) + sum(data[name] for name in axes if name != "alpha")
    return data.assign(generalization_error=error, stable=(data["alpha"] <= 10).broadcast_like(error))


@pytest.fixture
def ax():
    """Axes that must also render without an error or a warning."""
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="png", dpi=30)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_curves_are_labelled_and_scaled(ax):
    data = results(temperature=[0.0, 0.5], alpha=np.geomspace(0.1, 100, 20), label_noise=0.0)
    assert plot.curves(data, ax=ax) is ax
    assert legend(ax) == ["temperature = 0", "temperature = 0.5", "symmetric approximation"]
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("examples per weight α", "generalization error ε")
    assert ax.get_title() == "gibbs: label noise = 0"


def test_unstable_points_are_dashed_and_failed_ones_are_gaps(ax):
    data = results(alpha=[30.0, 1.0, 2.0, 3.0, 4.0, 20.0])
    data["generalization_error"].loc[2.0] = np.nan
    solid, dashed = plot.curves(data, ax=ax).lines[:2]
    assert solid.get_xdata().tolist() == [1, 2, 3, 4, 20, 30]
    assert np.isfinite(solid.get_ydata()).tolist() == [True, False, True, True, False, False]
    assert solid.get_markevery().tolist() == [True, False, False, False, False, False]
    assert dashed.get_linestyle() == "--"
    assert np.isfinite(dashed.get_ydata()).tolist() == [False, False, False, True, True, True]


def test_a_solution_that_breaks_the_symmetry_is_a_solid_line_on_a_band(ax):
    data = results(alpha=[1.0, 5, 20, 30], temperature=[0.0, 0.1])
    data["rsb_steps"] = xr.where(data["stable"], 0, np.inf)
    solid, band, _ = plot.curves(data.sel(temperature=0), ax=ax).lines
    assert (np.isfinite(solid.get_ydata()).all(), solid.get_linestyle()) == (True, "-")
    assert np.isfinite(band.get_ydata()).tolist() == [False, False, True, True]
    assert legend(ax)[-1] == "broken symmetry"
    assert legend(plot.heat_map(data, ax=Figure().subplots())) == ["broken symmetry"]


def test_the_overlap_function_has_a_step_at_each_breakpoint(ax):
    fields = {
        "overlaps": [[0.5, 0.5, 0.5], [0.6, 0.8, 0.8], [np.nan] * 3, [0.7, 0.9, 1.0]],
        "breakpoints": [[np.nan] * 2, [0.3, np.nan], [np.nan] * 2, [2.0, 5.0]],
        "status": [0, 0, 1, 0],
    }
    data = make_dataset(fields, {"alpha": 4}, coords={"alpha": [1.0, 2, 3, 4]})
    stairs = [patch.get_data()[:2] for patch in plot.overlap_function(data, ax=ax).patches]
    expected = [[[0.5], [0, 6]], [[0.6, 0.8], [0, 0.3, 6]], [[0.7, 0.9, 1], [0, 2, 5, 6]]]
    assert [[part.tolist() for part in one] for one in stairs] == expected
    assert (legend(ax), "βm" in ax.get_xlabel()) == (["alpha = 1", "alpha = 2", "alpha = 4"], True)
    warm = plot.overlap_function(
        data.assign(rsb_steps=("alpha", [0, 1, np.nan, 2])).sel(alpha=[1, 2]), ax=Figure().subplots()
    )
    assert (warm.patches[0].get_data().edges.tolist(), warm.get_xlabel()) == ([0, 0.3, 1], "m")
    with pytest.raises(ValueError, match="needs the fields overlaps"):
        plot.overlap_function(results(alpha=[1.0]), ax=ax)


def test_a_second_dataset_gets_a_new_colour(ax):
    for label in ("first", "second"):
        plot.curves(results(alpha=np.linspace(0.1, 9, 9)).assign_attrs(label=label), ax=ax)
    assert legend(ax) == ["first", "second"]
    assert ax.lines[0].get_color() != ax.lines[1].get_color()
    assert ax.get_xscale() == "linear"


def test_curves_can_be_named_and_styled_and_the_key_to_the_dashes_stays_last(ax):
    plot.curves(results(alpha=[1.0, 5, 20, 30]), label="first", ax=ax)
    plot.curves(results(alpha=[1.0, 5], temperature=[0.0, 1.0]), label="second", ax=ax)
    plot.curves(results(alpha=[1.0, 5]), label="", color="red", linewidth=0.5, ax=ax)
    assert legend(ax) == ["first", "second, temperature = 0", "second, temperature = 1", "symmetric approximation"]
    assert (ax.lines[-2].get_color(), ax.lines[-2].get_linewidth()) == ("red", 0.5)


def test_a_jump_is_not_joined(ax):
    data = results(alpha=np.linspace(0.1, 2, 20))
    data["generalization_error"] = data["generalization_error"].where(data["alpha"] < 1.25, 0.0)
    across, height = plot.curves(data, ax=ax).lines[0].get_data()
    (gap,) = np.flatnonzero(np.isnan(height))
    assert across[[gap - 1, gap + 1]] == pytest.approx([1.2, 1.3])
    assert height[np.isfinite(height)].tolist() == data["generalization_error"].values.tolist()


@pytest.mark.parametrize(
    ("alpha", "shape"),
    [
        (np.linspace(0, 2, 21), lambda alpha: np.sqrt(abs(alpha - 1))),
        (np.linspace(0, 2, 20), lambda alpha: np.maximum(alpha - 1, 0)),
        (np.geomspace(1e-2, 1e4, 7), lambda alpha: 1 / (2 + alpha)),
        (np.array([1, 1.1, 5, 5.1]), lambda alpha: 1 / alpha),
        (np.array([1, 2, 2.01, 3]), lambda alpha: np.sqrt(abs(alpha - 2)) + alpha),
    ],
    ids=["cusp", "kink", "coarse", "uneven", "refined"],
)
def test_a_continuous_curve_has_no_gap(alpha, shape, ax):
    data = results(alpha=alpha).drop_vars("stable").assign(generalization_error=("alpha", shape(alpha)))
    assert np.isfinite(plot.curves(data, ax=ax).lines[0].get_ydata()).all()


def test_named_branches_share_axes_in_a_colour_each(ax):
    pieces = {"alpha": [1.0, 2, 2, 3], "branch": [0, 0, 1, 1], "kind": ["dominant"] * 2 + ["metastable"] * 2}
    data = results(alpha=("point", pieces["alpha"]))
    data = data.assign_coords({name: ("point", values) for name, values in pieces.items()})
    for label in ("first", "second"):
        plot.branches(data, label=label, ax=ax)
    assert legend(ax) == ["first", "second", "metastable"]
    drawn = [line.get_color() for line in ax.lines if len(line.get_xdata())]
    assert drawn == [plot.COLOURS[0]] * 2 + [plot.COLOURS[1]] * 2


@pytest.mark.parametrize(("temperature", "style"), [([1.0, 2, 3, 4, 5], "-"), ([1.0, 5, 2, 4, 3], "None")])
def test_tied_parameters_are_joined_and_scattered_ones_are_not(temperature, style, ax):
    data = results(alpha=("point", [1.0, 2, 3, 4, 5]), temperature=("point", temperature))
    assert plot.draw(data, ax=ax).lines[0].get_linestyle() == style


def test_the_axis_that_varies_is_horizontal(ax):
    assert plot.draw(results(alpha=2.0, temperature=[0.1, 0.2]), ax=ax).get_xlabel() == "temperature T"


@pytest.mark.parametrize("axes", [{"alpha": 2.0}, {"alpha": [1.0, 2.0], "temperature": np.linspace(0, 1, 9)}])
def test_results_with_no_value_still_draw(axes, ax):
    data = results(**axes)
    assert plot.draw(data.assign(norm=data["generalization_error"] * np.nan), "norm", ax=ax).get_ylabel()


def test_a_dense_grid_is_a_heat_map_in_sorted_order(ax):
    data = results(temperature=np.linspace(1, 0, 12), alpha=[100.0, 1.0, 10.0])
    plot.draw(data, ax=ax)
    expected = data["generalization_error"].sortby(["alpha", "temperature"]).transpose("temperature", "alpha")
    np.testing.assert_array_equal(ax.collections[0].get_array(), expected)
    assert ax.get_ylabel() == "temperature T"
    assert legend(ax) == ["symmetric approximation"]


def test_a_ratio_is_taken_at_the_same_coordinates_and_is_no_better_than_its_baseline(ax):
    data = results(alpha=[1.0, 2, 4], temperature=[0.0, 1.0])
    bayes = results(alpha=[8.0, 4, 2, 1]).assign_attrs(preset="bayes")
    bayes["stable"].loc[4] = False
    warm, dashes = plot.curves(data, baseline=bayes, ax=ax).lines[2:4]
    np.testing.assert_allclose([warm.get_ydata(), dashes.get_ydata()], [[4, 5, np.nan], [np.nan, 5, 7]])
    assert ax.get_ylabel() == "generalization error ÷ that of bayes"
    assert list(ax.lines[-1].get_ydata()) == [1, 1]
    mesh = plot.heat_map(data, baseline=bayes, ax=Figure().subplots()).collections[0]
    np.testing.assert_allclose(mesh.get_array(), [[1, 1, 1], [4, 5, 7]])
    for other in (results(alpha=[1.0, 2]), results(alpha=[1.0, 2, 4], label_noise=[0.0, 0.1])):
        with pytest.raises(ValueError, match="baseline varies with"):
            plot.curves(data, baseline=other, ax=ax)


def test_contours_lie_where_the_field_has_their_values(ax):
    data = results(alpha=np.linspace(1, 9, 60), temperature=np.linspace(0, 0.2, 5))
    lines = plot.draw(data, contours=[0.3, 0.2, 7], ax=ax).collections[1]
    for level, path in zip([0.2, 0.3], lines.get_paths(), strict=True):
        np.testing.assert_allclose(1 / (2 + path.vertices[:, 0]) + path.vertices[:, 1], level, atol=1e-3)
    assert {text.get_text() for text in ax.texts} == {"0.2", "0.3"}
    chosen = plot.heat_map(data, contours=4, ax=Figure().subplots()).collections[1].levels
    np.testing.assert_allclose(chosen, [0.1, 0.2, 0.3, 0.4, 0.5])


def test_each_schedule_has_a_colour_and_a_name(ax):
    curve = results(alpha=[0.0, 4.0]).assign_coords(selection_threshold=("alpha", [1.0, 0.0]))
    plot.thresholds(curve.assign_attrs(objective="mean", starts=[0, 1], thresholds=[1, 0]), ax=ax)
    plot.thresholds(curve, ax=ax)
    plot.thresholds(curve, label="mine", color="red", ax=ax)
    assert legend(ax) == ["mean, up to α = 4", "schedule 2", "mine"]
    assert [line.get_color() for line in ax.lines] == [*plot.COLOURS[:2], "red"]


def test_a_found_loss_is_drawn_once_and_every_task_is_accounted_for(ax, monkeypatch):
    def analytic(model, alpha):
        return (lambda stability: alpha * np.exp(-stability)) if alpha < 20 else lambda _: float("none is known")

    monkeypatch.setattr("jaxreplica.plot.searches.optimal_potential", analytic)
    alpha, unused = np.arange(1.0, 22), dict.fromkeys(["value", "history", "ending"])
    solution = SimpleNamespace(susceptibility=alpha)
    found = PotentialResult(
        potential=lambda d: np.exp(-d), model=preset("hebb"), alpha=alpha, solution=solution, **unused
    )
    *optima, loss = (line.get_ydata() for line in plot.potentials(found, ax=ax).lines if len(line.get_ydata()))
    np.testing.assert_allclose(optima, [loss] * 19)
    assert legend(ax)[0] == "best for α = 1"
    assert legend(ax)[-3:] == ["found", "11 of 21 tasks drawn but not named", "2 of 21 tasks with no known optimum"]


def test_a_crowded_grid_is_split_into_panels():
    figure = Figure()
    data = results(alpha=np.arange(1.0, 9), temperature=np.linspace(0, 1, 5), label_noise=[0.0, 0.1, 0.2])
    titles = [panel.get_title() for panel in plot.fill_figure(data, figure=figure)]
    assert titles == [f"gibbs: label noise = {noise}" for noise in (0, 0.1, 0.2)]


def test_heat_maps_side_by_side_share_their_colours():
    data = results(alpha=[1.0, 2.0], temperature=np.linspace(0, 1, 9), label_noise=[0.0, 0.5])
    limits = [panel.collections[0].get_clim() for panel in plot.fill_figure(data, figure=Figure())]
    np.testing.assert_allclose(limits, [(1 / 4, 1 / 3 + 1.5)] * 2)


def test_a_users_text_is_not_read_as_mathematics(ax):
    plot.curves(results(alpha=[1.0, 2.0], **{"_$^$": [1.0, 2.0]}).assign_attrs(label=r"$\nonsense{$"), ax=ax)
    assert ax.get_title() == r"\$\nonsense{\$"
    assert legend(ax) == [r" \$^\$ = 1", r" \$^\$ = 2"]


def test_what_cannot_be_drawn_is_explained(ax):
    data = results(alpha=[1.0, 2.0])
    with pytest.raises(ValueError, match="did you mean generalization_error"):
        plot.curves(data, "generalisation_error", ax=ax)
    with pytest.raises(ValueError, match="exactly two numeric axes"):
        plot.heat_map(data, ax=ax)


@pytest.mark.parametrize(("greatest", "label"), [(100, "0.1"), (1e6, "10^{-5}")])
def test_a_figure_writes_out_moderate_decades(greatest, label):
    figure = Figure()
    data = results(alpha=np.geomspace(0.1, greatest, 20))
    (panel,) = plot.fill_figure(data.assign(generalization_error=data["generalization_error"] * 1.5), figure=figure)
    figure.draw_without_rendering()
    assert pickle.loads(pickle.dumps(figure)).axes[0].get_yscale() == "log"
    texts = [text.get_text() for text in panel.get_yticklabels(which="both")]
    assert any(label in text for text in texts)
    assert all(("10^" in text) == ("10^" in label) for text in texts if text)


def test_a_field_with_a_dimension_of_its_own_has_a_curve_for_each_entry(ax):
    data = results(alpha=2.0, temperature=[0.1, 0.2])
    data = data.assign(status=xr.zeros_like(data["stable"], int), overlaps=(("temperature", "level"), np.eye(2, 3)))
    assert len(plot.curves(data, ax=Figure().subplots()).lines) == 1
    assert plot.draw(data, "overlaps", ax=ax).get_xlabel() == "temperature T"
    assert legend(ax) == ["level = 0", "level = 1", "level = 2"]


@pytest.mark.parametrize("own_axes", [True, False])
@pytest.mark.parametrize("draw", [plot.curves, plot.heat_map])
def test_no_text_goes_to_latex_whatever_the_users_settings_say(draw, own_axes, monkeypatch):
    from matplotlib import pyplot, rc_context, texmanager

    monkeypatch.setattr(texmanager.TexManager, "make_dvi", lambda *given: pytest.fail(f"LaTeX was given {given}"))
    monkeypatch.setattr(pyplot, "subplots", lambda **settings: (None, Figure(**settings).subplots()))
    data = results(temperature=[0.0, 0.5], alpha=np.geomspace(0.1, 100, 20)).assign_attrs(label="50% of a_b")
    with rc_context({"text.usetex": True}):
        ax = draw(data, ax=Figure().subplots() if own_axes else None)
        ax.figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert ax.get_title() == "50% of a_b"


@pytest.mark.parametrize("draw", [plot.curves, plot.heat_map, plot.draw])
def test_a_subset_of_the_fields_is_drawn_and_an_absent_one_is_named(draw, ax):
    data = results(temperature=[0.0, 0.5], alpha=[1.0, 2.0]).drop_vars("stable").rename(generalization_error="energy")
    assert draw(data, "energy", ax=ax).get_xlabel() == "examples per weight α"
    with pytest.raises(ValueError, match=r"needs the field generalization_error.*they have energy"):
        draw(data, ax=ax)


def test_the_plots_are_imported_at_their_first_use_and_matplotlib_and_h5netcdf_later_still():
    script = (
        "import sys, jaxreplica; assert 'jaxreplica.plot' not in sys.modules; name = jaxreplica.plot.curves.__name__; "
        "import jaxreplica.cli.solving; print(name, {'matplotlib', 'h5netcdf'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "curves set()\n"
