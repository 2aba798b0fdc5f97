"""Schedules of easy questions: their teacher, their learning curves, the searches and the command."""

import bisect
import functools
import itertools
import math
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from matplotlib.figure import Figure
from scipy import integrate, optimize, special

import jaxreplica
from jaxreplica import SignTeacher, Solver, Staircase, Status, evaluate_schedule, optimize_schedule, plot, preset
from jaxreplica.cli.entry import run
from jaxreplica.models.schedules import ThresholdMixture
from jaxreplica.numerics.gauss_rules import compress, refine_panels
from jaxreplica.optimization.schedules import Formula, Mixture
from jaxreplica.optimization.teaching import Sensitivity, Teaching, final_error

pytestmark = pytest.mark.symmetric

GIBBS = preset("gibbs")
NOISY_HEBB = preset("hebb", label_noise=0.1)
SLOW = pytest.mark.slow


def hebb_error(schedule, alpha, kinks=()):
    """Hebb's student is the sum of its examples, so tan(πε) = √α / ∫dτ ⟨y u⟩."""

    def signal(time):
        return 0.8 * math.sqrt(2 / math.pi) / special.erfcx(float(schedule(time)) / math.sqrt(2))

    total = integrate.quad(signal, 0, alpha, points=[k for k in kinks if k < alpha] or None, epsabs=1e-13)[0]
    return math.atan2(math.sqrt(alpha), total) / math.pi


@functools.cache
def mean_of_constant(threshold):
    return evaluate_schedule(GIBBS, threshold, 4, points=2).attrs["mean_error"]


@functools.cache
def best_constant_mean():
    """The mean error has one minimum in the threshold, which the scan in the test below confirms."""
    return optimize.minimize_scalar(mean_of_constant, bounds=(0, 0.5), options={"xatol": 2e-2}).fun


@pytest.mark.parametrize(
    ("alpha", "threshold", "error"),
    [(0.5, 1.56095, 0.374188161), pytest.param(1, 0.75404, 0.318544534, marks=SLOW), (2, 0.15768, 0.2383276217)],
)
def test_best_constant_thresholds(alpha, threshold, error):
    best = optimize_schedule(GIBBS, alpha, objective="constant")
    np.testing.assert_allclose(best.schedule(np.array([0, alpha])), threshold, atol=1e-5)
    assert best.value == pytest.approx(error, rel=1e-8)
    assert best.history[0] > best.history[-1] == pytest.approx(best.value, rel=1e-12)


def test_a_constant_threshold_stops_helping_at_2_588():
    teaching = Teaching.of(GIBBS, 3, Solver())
    end = optimize.brentq(lambda alpha: teaching.solve(np.zeros(1), np.ones(1), alpha).by_threshold[0], 2, 3)
    assert end == pytest.approx(2.588, abs=5e-4)
    assert optimize_schedule(GIBBS, 2.7, objective="constant").schedule(0) == 0


@pytest.mark.parametrize("resolution", [4, 8])
@pytest.mark.slow
def test_the_mean_schedule_beats_every_constant_and_starts_easy(resolution):
    best = optimize_schedule(GIBBS, 4, objective="mean", resolution=resolution)
    assert best_constant_mean() < min(map(mean_of_constant, (0, 0.5, 2, 6)))
    assert best.value < best_constant_mean() - 1e-3
    assert best.schedule(0) > 0.4
    assert np.all(np.diff(best.schedule.thresholds) < 0)
    assert best.schedule(3) == 0
    assert best.ending == "settled"


@pytest.mark.parametrize(
    ("horizon", "resolution"), [(4, 16), pytest.param(4, 32, marks=SLOW), pytest.param(1, 16, marks=SLOW)]
)
def test_the_final_schedule_is_no_worse_than_the_best_constant(horizon, resolution):
    constant = optimize_schedule(GIBBS, horizon, objective="constant")
    assert optimize_schedule(GIBBS, horizon, objective="final", resolution=resolution).value <= constant.value


@pytest.mark.slow
def test_the_final_search_mixes_thresholds_where_no_constant_will_do(monkeypatch):
    def solve(self, thresholds, shares, alpha):
        """An error whose least value, 1, needs thresholds of mean 1 and mean square 2."""
        powers = np.stack([thresholds, thresholds**2])
        moments = powers @ shares
        miss = moments - [1, 2]
        by_threshold = 2 * shares * (miss[0] + 2 * miss[1] * thresholds)
        solution = SimpleNamespace(generalization_error=1 + miss @ miss, converged=True)
        return Sensitivity(solution, by_threshold, 2 * miss @ (powers - moments[:, None]))

    monkeypatch.setattr(Teaching, "solve", solve)
    best = optimize_schedule(GIBBS, 3, objective="final")
    assert optimize_schedule(GIBBS, 3, objective="constant").value > 1.1
    assert best.value == pytest.approx(1, abs=1e-8)
    assert best.schedule(0) > best.schedule(3)


@pytest.mark.slow
def test_one_piece_is_the_best_constant_for_the_mean():
    best = optimize_schedule(GIBBS, 4.0, objective="mean", resolution=1)
    scalar = optimize.minimize_scalar(
        lambda threshold: evaluate_schedule(GIBBS, threshold, 4.0, points=2).attrs["mean_error"], bounds=(0, 1)
    )
    assert best.schedule.thresholds == pytest.approx([scalar.x], abs=1e-4)
    assert best.value == pytest.approx(scalar.fun, rel=1e-8)


@pytest.mark.slow
def test_a_long_horizon_is_not_stranded_among_useless_examples():
    best = optimize_schedule(GIBBS, 1e4, objective="mean", resolution=2, steps=3)
    assert best.schedule.thresholds.tolist() == [0]


@SLOW
def test_a_noisy_teachers_curve_breaks_the_symmetry_past_the_capacity():
    curve = evaluate_schedule(preset("gibbs", label_noise=0.1, rsb="full"), 0.0, 10, points=6)
    assert curve["rsb_steps"].values.tolist() == [0, 0, *[np.inf] * 4]
    assert curve.attrs["final_error"] == pytest.approx(0.127872, rel=1e-4)
    assert curve.attrs["mean_error"] == pytest.approx(np.trapezoid(curve["generalization_error"].values) / 5, rel=0.1)


def test_any_optax_optimiser_will_do():
    best = optimize_schedule(GIBBS, 1, objective="constant", optimizer=optax.sgd(0.5), tolerance=1e-9)
    assert best.schedule(0) == pytest.approx(0.75404, abs=1e-4)
    assert optimize_schedule(GIBBS, 1, objective="constant", steps=1).ending == "step limit"


@pytest.mark.slow
def test_hebb_wants_the_easiest_questions_allowed():
    best = optimize_schedule(NOISY_HEBB, 2, objective="mean", resolution=2, max_threshold=1.5)
    assert best.schedule.thresholds.tolist() == [1.5]
    mean = integrate.quad(lambda root: root * hebb_error(best.schedule, root**2), 0, math.sqrt(2))[0]
    assert best.value == pytest.approx(mean, rel=1e-8)


@pytest.mark.parametrize(
    "schedule",
    [lambda time: max(0, 2 - time / 0.55), lambda time: 3.0 if time < 1.1 else time / 4, Staircase([0, 1.1], [2, 0])],
)
def test_your_own_schedule_follows_the_closed_form_of_hebb(schedule):
    curve = evaluate_schedule(NOISY_HEBB, schedule, 3, points=4)
    expected = [0.5, *(hebb_error(schedule, alpha, [1.1]) for alpha in (1, 2, 3))]
    np.testing.assert_allclose(curve["generalization_error"], expected, rtol=1e-8)
    np.testing.assert_allclose(curve["selection_threshold"], [schedule(alpha) for alpha in range(4)])
    assert curve.attrs["final_error"] == pytest.approx(expected[-1], rel=1e-8)
    mean = integrate.quad(lambda r: 2 * r * hebb_error(schedule, r**2, [1.1]), 0, 3**0.5, points=[1.1**0.5])[0] / 3
    assert curve.attrs["mean_error"] == pytest.approx(mean, rel=1e-7)


@pytest.mark.slow
def test_a_long_staircase_follows_the_closed_form_of_hebb_in_a_few_small_solves_a_piece(monkeypatch):
    random, widths, solve = np.random.default_rng(0), [], Teaching.solve
    starts, thresholds = np.append(0, np.sort(random.uniform(0, 3.1, 139))), random.uniform(0, 2, 140)
    signals = 0.8 * math.sqrt(2 / math.pi) / special.erfcx(thresholds / math.sqrt(2))

    def error(alpha):
        return math.atan2(math.sqrt(alpha), signals @ np.diff(np.minimum([*starts, 4], alpha))) / math.pi

    monkeypatch.setattr(Teaching, "solve", lambda *given: widths.append(given[1].size) or solve(*given))
    curve = evaluate_schedule(NOISY_HEBB, Staircase(starts, thresholds), 3, points=4)
    np.testing.assert_allclose(curve["generalization_error"], [0.5, error(1), error(2), error(3)], rtol=1e-9)
    edges = np.sqrt([*starts[starts < 3], 3])
    mean = sum(integrate.quad(lambda r: 2 * r * error(r**2), *piece)[0] for piece in itertools.pairwise(edges)) / 3
    assert curve.attrs["mean_error"] == pytest.approx(mean, rel=1e-9)
    assert max(widths) == 16
    assert len(widths) < 18 * starts.size


WIDTH = 1e-7
PULSES = {
    "if": lambda time: 3.0 if 1.7 < time < 1.7 + WIDTH else time / 4,
    "square": lambda time: 3.0 if (time - 1.7 - WIDTH / 2) ** 2 < WIDTH**2 / 4 else time / 4,
    "remainder": lambda time: 3.0 if time > 1 and time % 1.7 < WIDTH else math.fabs(time) / 4,
    "numpy": lambda time: np.where((np.float64(1.7) < time) & (time < 1.7 + WIDTH), 3.0, time / 4),
    "bisect": lambda time: [time / 4, 3.0, time / 4][bisect.bisect([1.7, 1.7 + WIDTH], time)],
    "jax": lambda time: jnp.where(jnp.abs(jnp.asarray(time) - 1.7 - WIDTH / 2) < WIDTH / 2, 3.0, time / 4),
    "jax and if": lambda time: jnp.minimum(3.0, 2 * time) if 1.7 < time < 1.7 + WIDTH else time / 4,
}


@pytest.mark.parametrize("name", PULSES)
def test_a_short_pulse_in_a_function_is_found(name):
    found = final_error(Teaching.of(NOISY_HEBB, 3, Solver()), Formula(PULSES[name], 3))
    assert found == pytest.approx(hebb_error(PULSES["if"], 3, [1.7, 1.7 + WIDTH]), rel=1e-10)
    assert found != pytest.approx(hebb_error(lambda time: time / 4, 3), rel=1e-8)


@pytest.mark.parametrize(
    ("schedule", "area"),
    [
        (lambda time: math.exp(-(((time - 1.7) / 1e-6) ** 2)), 1e-6 * math.sqrt(math.pi)),
        (lambda time: jnp.exp(-(((time - 1.7) / 1e-6) ** 2)), 1e-6 * math.sqrt(math.pi)),
        (lambda time: np.interp(time, [1.7, 1.700001, 1.700002], [0, 1, 0]), 1e-6),
    ],
    ids=["math", "jax", "table"],
)
def test_a_narrow_bump_has_its_area(schedule, area):
    *_, (thresholds, shares, _) = Formula(schedule, 3).mixtures(3)
    assert 3 * shares @ thresholds == pytest.approx(area, rel=1e-5)


def test_a_searchs_result_is_drawn_and_its_file_names_the_model(tmp_path):
    best = optimize_schedule(NOISY_HEBB, 2, objective="constant", max_threshold=1.5, steps=3)
    (line,) = plot.thresholds(best, ax=Figure().add_subplot()).lines
    assert line.get_xydata().tolist() == [[0, best.schedule(0)], [2, best.schedule(0)]]
    assert plot.curves(best, ax=Figure().add_subplot()).lines[0].get_ydata()[-1] == pytest.approx(best.value)
    jaxreplica.save(best, tmp_path / "best.nc")
    data = jaxreplica.load(tmp_path / "best.nc")
    assert (data.attrs["preset"], data["label_noise"]) == ("hebb", 0.1)
    assert "SignTeacher(label_noise=0.1)" in data.attrs["model"]


def test_the_order_of_examples_does_not_change_the_final_error():
    teaching = Teaching.of(GIBBS, 3, Solver())
    rising, falling = (final_error(teaching, Formula(ramp, 3)) for ramp in (lambda t: t / 2, lambda t: (3 - t) / 2))
    assert rising == pytest.approx(falling, rel=1e-10)


def test_gradients_in_thresholds_and_shares_match_differences():
    teaching, step = Teaching.of(GIBBS, 3, Solver()), 1e-5
    numbers, direction = np.array([[1.2, 0.3], [0.4, 0.6]]), np.array([[1.0, -2.0], [0.5, 3.0]])
    up, down = (teaching.solve(*(numbers + sign * step * direction), 3.0).error for sign in (1, -1))
    slope = np.vdot(teaching.solve(*numbers, 3.0)[1:], direction)
    assert slope == pytest.approx((up - down) / (2 * step), rel=1e-6)


def test_rules_that_disagree_are_flagged():
    rough = [Mixture(np.array([threshold]), np.ones(1), exact=False) for threshold in (0.5, 0.6)]
    solution = Teaching.of(GIBBS, 1, Solver()).refined(rough, 1.0)
    assert solution.status == Status.INACCURATE_QUADRATURE
    assert not solution.converged
    assert np.isnan(solution.generalization_error)


def test_traced_numbers_out_of_range_fail_the_solve():
    teaching = Teaching.of(GIBBS, 1, Solver())
    assert not teaching.solve(np.array([-0.5, 1]), np.ones(2), 1.0).solution.converged
    assert not teaching.solve(np.ones(2), np.array([2.0, -1.0]), 1.0).solution.converged


def test_the_mixture_samples_what_its_likelihood_says():
    teacher = ThresholdMixture(SignTeacher(label_noise=0.1), jnp.array([0.2, 1.5]), jnp.array([3.0, 1.0]))

    @jax.jit
    def draw():
        fields = teacher.sample_fields(jax.random.key(0), (100_000,))
        positive = teacher.sample(jax.random.key(1), fields) > 0
        return fields, positive, teacher.likelihood(1, jnp.float64(0.7), jnp.float64(0.5))

    fields, positive, expected = jax.device_get(draw())
    # Reweighting standard fields to the Gaussian of mean m and variance v turns a frequency into Z*(+; m, v).
    weights = positive * np.exp(fields**2 / 2 - (fields - 0.7) ** 2 / (2 * 0.5)) / math.sqrt(0.5)
    assert abs(weights.mean() - expected) < 4 * weights.std() / math.sqrt(fields.size)


def test_panels_find_a_jump_wherever_it_is():
    for place in np.random.default_rng(0).random(20):
        panels = refine_panels(lambda x, place=place: math.exp(x) * (x < place), [0, 1], 1e-12)
        assert sum(panel.integral for panel in panels) == pytest.approx(math.expm1(place), rel=1e-10)
    assert refine_panels(lambda x: math.nan if x > 0.9 else 1.0, [0, 1], 1e-8) is None


def test_compression_keeps_the_moments():
    points, weights = np.random.default_rng(0).random((2, 500))
    nodes, shares = compress(points, weights, 6)
    np.testing.assert_allclose(shares @ np.vander(nodes, 12), weights @ np.vander(points, 12) / weights.sum())
    np.testing.assert_allclose(compress(points.round(), weights, 6)[0], [0, 1], atol=1e-14)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: optimize_schedule(GIBBS, 0, objective="mean"), "horizon"),
        (lambda: optimize_schedule(GIBBS, [1, 2], objective="mean"), "horizon"),
        (lambda: optimize_schedule(GIBBS, 1, objective="means"), "did you mean mean"),
        (lambda: optimize_schedule(GIBBS, 1, objective="mean", resolution=0), "resolution"),
        (lambda: optimize_schedule(GIBBS, 1, objective="mean", max_threshold=9), "max_threshold"),
        (lambda: optimize_schedule(preset("gibbs", selection_threshold=1), 1, objective="mean"), "leave it out"),
        (lambda: optimize_schedule(preset("hebb-queries"), 1, objective="final"), "chooses the questions"),
        (lambda: optimize_schedule(preset("bayes"), 1, objective="final"), "Bayes"),
        (lambda: optimize_schedule(preset("annealed"), 1, objective="mean"), "only for a constant"),
        (lambda: evaluate_schedule(GIBBS, lambda time: 1 - time, 2), "selection_threshold.* at τ = 1"),
        (lambda: evaluate_schedule(GIBBS, lambda time: [1, 2], 2), "one number"),
        (lambda: evaluate_schedule(GIBBS, lambda time: int(time * 1e7) % 2, 2), "too often"),
        (lambda: evaluate_schedule(GIBBS, 1, 2, points=1), "points"),
        (lambda: evaluate_schedule(GIBBS, Staircase(np.arange(1e5), np.ones(10**5)), 2), "at most 10,000 pieces"),
        (lambda: Staircase([1, 2], [0, 0]), "rise from 0"),
        (lambda: ThresholdMixture(SignTeacher(), [0, 1], [0, 0]), "shares"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_command_prints_saves_and_plots(tmp_path, capsys):
    files = f"--out {tmp_path}/best.csv --plot {tmp_path}/best.png"
    assert run(f"optimize schedule --alpha 1 --objective constant --points 3 {files}".split()) == 0
    printed = capsys.readouterr()
    last_row = [float(cell) for cell in printed.out.splitlines()[-1].split()[:3]]
    assert last_row == pytest.approx([0.75404, 1, 0.318545], abs=1e-5)
    assert "The final error is 0.3185445" in printed.err
    assert jaxreplica.load(tmp_path / "best.csv").attrs["thresholds"] == pytest.approx([0.75404], abs=1e-5)
    assert (tmp_path / "best.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_evaluates_a_staircase(tmp_path):
    words = (
        f"optimize schedule hebb --label-noise 0.1 --alpha 2 --evaluate 0=2,0.3=0,5=1 --points 2 --out {tmp_path}/a.nc"
    )
    assert run(words.split()) == 0
    data = jaxreplica.load(tmp_path / "a.nc")
    assert data["label_noise"] == 0.1
    assert data.attrs["final_error"] == pytest.approx(hebb_error(Staircase([0, 0.3], [2, 0]), 2, [0.3]), rel=1e-8)
    (line,) = plot.thresholds(data, ax=Figure().add_subplot()).lines
    assert line.get_xydata().tolist() == [[0, 2], [0.3, 0], [2, 0]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--alpha 4", "--objective"),
        ("--alpha 1,2 --objective mean", "--alpha one value"),
        ("--alpha 4 --evaluate 0.5", "start=threshold"),
        ("--alpha 4 --evaluate 0=-1", "selection_threshold must be"),
        ("--alpha 4 --evaluate 0=1 --steps 3", "no use for --steps"),
    ],
)
def test_the_command_refuses_bad_input(words, message, capsys):
    assert run(["optimize", "schedule", *words.split()]) == 2
    assert message in capsys.readouterr().err
