"""Overlaps at T = 0 for every teacher, from scans of the free energy over R in SciPy alone.

`python tests/helpers/scanned.py` writes the table that `variations.py` compares with, in about two minutes.
"""

import itertools
import json
import math
from pathlib import Path

import numpy as np
from scipy import optimize, special

TABLE = Path(__file__).parents[1] / "theory/reference/combinations.json"
ALPHAS = (0.4, 3.0)
WEDGE = 0.4
T = (np.arange(-1600, 1600) + 0.5) / 200  # midpoints, so that every edge below lies between two of them
GAUSSIAN = np.exp(-(T**2) / 2) / np.exp(-(T**2) / 2).sum()


def measure(cosine, t=T, *, label_noise=0.0, teacher_threshold=0.0, teacher_wedge=0.0, selection_threshold=0.0):
    """Σ_y Z*(y; y·cosine·t, 1 − cosine²), which multiplies the Gaussian measure of the stability t."""
    flips = teacher_threshold + teacher_wedge * np.array([-1.0, 0.0, 1.0])
    edges = np.unique([-50, *flips, -selection_threshold, selection_threshold, 50])
    middles, sine = (edges[:-1] + edges[1:]) / 2, math.sqrt(1 - cosine**2) + 1e-12
    outputs, total = np.sign(np.prod(middles[:, None] - flips, axis=1)), 0.0
    for label in (1, -1):
        chances = np.where(outputs == label, 1 - label_noise, label_noise) * (np.abs(middles) > selection_threshold)
        total = total + np.diff(special.ndtr((edges - label * cosine * t[:, None]) / sine)) @ chances
    return total / (2 * special.ndtr(-selection_threshold))


def misses(stability, wedge):
    return stability * (stability**2 - wedge**2) < 0


def error_at(overlap, teacher, wedge=0.0):
    """The chance that a student at this cosine differs from the teacher without noise or selection."""
    clean = {key: teacher[key] for key in ("teacher_threshold", "teacher_wedge") if key in teacher}
    return float(GAUSSIAN @ (measure(overlap, **clean) * misses(T, wedge)))


def least(function, low, high):
    return optimize.minimize_scalar(function, bounds=(low, high), method="bounded", options={"xatol": 1e-6})


def peak(function):
    """The greatest value over R, and that R."""
    tilts = np.linspace(-3.8, 3.8, 40)
    best = np.argmax([function(math.tanh(tilt)) for tilt in tilts])
    found = least(lambda tilt: -function(math.tanh(tilt)), tilts[best] - 0.2, tilts[best] + 0.2)
    return -found.fun, math.tanh(found.x)


def gap(rule):
    """The distance of each stability from those that cost nothing, or None if there are none."""
    if rule in ("gibbs", "wedge student"):
        wedge = WEDGE * (rule != "gibbs")
        return misses(T, wedge) * np.abs(T[:, None] - [-wedge, 0, wedge]).min(axis=1)
    return {"perceptron": np.maximum(1 - T, 0), "adatron": np.maximum(1 - T, 0), "square": np.abs(1 - T)}.get(rule)


def envelope(rule, step):
    """min over Δ of V(Δ) + (Δ − t)²/2x."""
    if rule == "hebb":
        return -T - step / 2
    if rule == "logistic":
        fields = np.linspace(-9, 25, 6000)
        costs = np.logaddexp(0, -fields) + step * special.expit(-fields) ** 2 / 2
        return np.interp(T, fields - step * special.expit(-fields), costs)
    short = gap(rule)
    if rule == "perceptron":
        return np.where(short < step, short**2 / (2 * step), short - step / 2)
    return short**2 / (2 + 2 * step) if rule in ("adatron", "square") else np.minimum(short**2 / (2 * step), 1)


def log_volume(rule, mean, width):
    """ln Z of the version space."""
    if rule == "square":
        return -(((1 - mean) / width) ** 2) / 2 - math.log(width)
    if rule != "wedge student":
        return special.log_ndtr((mean - (rule != "gibbs")) / width)
    inner, outer = (special.log_ndtr((WEDGE / 2 * sign - np.abs(mean + WEDGE / 2)) / width) for sign in (1, -1))
    return np.logaddexp(special.log_ndtr((mean - WEDGE) / width), inner + np.log(-np.expm1(outer - inner)))


def spherical(rule, teacher, alpha):
    def weights(cosine):
        return alpha * GAUSSIAN * measure(cosine, **teacher)

    def entropy(overlap):
        def at(odds):
            spread = (1 - overlap**2) * special.expit(-odds)
            scale = math.sqrt(1 - spread)
            energetic = weights(overlap / scale) @ log_volume(rule, scale * T, math.sqrt(spread))
            return (math.log(spread) + math.exp(odds)) / 2 + energetic

        return least(at, -12, 9).fun

    def gain(overlap):
        own = weights(overlap)
        return least(
            lambda log: (1 - overlap**2) / (2 * math.exp(log)) - own @ envelope(rule, math.exp(log)), -9, 9
        ).fun

    def margin(overlap):
        own = weights(overlap)
        if rule == "max-stability":
            return optimize.brentq(lambda k: own @ np.maximum(k - T, 0) ** 2 - 1 + overlap**2, -9, 9)
        if alpha > 1:  # less the least residual of the labels
            return -least(lambda k: (math.sqrt(own @ (k - T) ** 2) - math.sqrt(1 - overlap**2)) / k, 0.01, 60).fun
        mean, spare = own @ T / alpha, (own @ T / alpha) ** 2 + (1 - overlap**2 - own @ T**2) / alpha
        return mean + math.sqrt(spare) if spare > 0 else spare - 9

    if rule in ("max-stability", "adaline"):
        value, overlap = peak(margin)
        return None if rule == "max-stability" and value < 0 else overlap
    fits = gap(rule) is not None and peak(lambda r: (1 - r**2) / (weights(r) @ gap(rule) ** 2 + 1e-300))[0] > 1
    return peak(entropy if fits else gain)[1]


def ising(rule, teacher, alpha):
    """The peak of min φ/β over q and β, which is a liquid's or a frozen state's, unless J = ±T does better."""
    wedge, z, gaussian = WEDGE * (rule != "gibbs"), T[4::8], GAUSSIAN[4::8] / GAUSSIAN[4::8].sum()

    def gain(overlap):
        def at(log_noise):
            noise = math.exp(log_noise)
            signal = optimize.brentq(lambda s: gaussian @ np.tanh(s + noise * z) - overlap, -400, 400)
            field = signal + noise * z
            spread = gaussian @ (1 - np.tanh(field) ** 2)
            entropy = gaussian @ np.logaddexp(field, -field) - noise**2 * spread / 2 - signal * overlap
            scale = math.sqrt(1 - spread)
            # Beside the teacher the measure has steps, which need the fine grid.
            t, shares = (T, GAUSSIAN) if overlap > 0.995 else (z, gaussian)
            weights = alpha * shares * measure(overlap / scale, t, **teacher)
            volume = log_volume(rule, scale * t, math.sqrt(spread))

            def cooled(log_beta):
                beta = math.exp(log_beta)
                return (entropy + weights @ np.logaddexp(-beta, math.log(-math.expm1(-beta)) + volume)) / beta

            return min(least(cooled, -3, 4).fun, cooled(5.0))

        return least(at, -3, 1.5).fun

    corners = [(-alpha * GAUSSIAN @ (measure(side, **teacher) * misses(T, wedge)), side) for side in (1.0, -1.0)]
    return max(peak(gain), *corners)[1]


def annealed(teacher, alpha, binary):
    def value(overlap):
        shares = (1 + np.array([overlap, -overlap])) / 2
        entropy = special.entr(shares).sum() if binary else math.log(1 - overlap**2) / 2
        return entropy + alpha * math.log(GAUSSIAN @ (measure(overlap, **teacher) * (T > 0)) + 1e-300)

    return max([peak(value), *((value(side), side) for side in (1.0, -1.0) if binary)])[1]


def bayes(teacher, alpha):
    """√q of the posterior's students, whose weight is the teacher's likelihood."""
    flip = teacher.get("label_noise", 0.0)

    def value(q):
        chance = flip + (1 - 2 * flip) * special.ndtr(math.sqrt(q / (1 - q)) * T)
        return math.log(1 - q) / 2 + q / 2 - 2 * alpha * GAUSSIAN @ special.entr(chance)

    return math.sqrt(least(lambda q: -value(q), 0, 0.99).x)


def table(teachers):
    """R for each "weights, rule, teacher" at each α. It is None where no student exists."""
    rules = (
        "gibbs",
        "wedge student",
        "hebb",
        "perceptron",
        "adatron",
        "square",
        "logistic",
        "adaline",
        "max-stability",
    )
    overlaps = {}
    for (name, teacher), alpha in itertools.product(teachers.items(), ALPHAS):
        found = {("spherical", rule): spherical(rule, teacher, alpha) for rule in rules}
        found |= {("ising", rule): ising(rule, teacher, alpha) for rule in rules[:2]}
        found |= {(kind, "annealed"): annealed(teacher, alpha, kind == "ising") for kind in ("spherical", "ising")}
        if set(teacher) <= {"label_noise"}:
            found |= {("spherical", rule): bayes(teacher, alpha) for rule in ("bayes", "optimal")}
        for key, overlap in found.items():
            overlaps.setdefault(", ".join([*key, name]), []).append(overlap and round(overlap, 6))
    return dict(sorted(overlaps.items()))


if __name__ == "__main__":
    from variations import TEACHERS

    rows = (f"  {json.dumps(key)}: {json.dumps(values)}" for key, values in table(TEACHERS).items())
    TABLE.write_text("{\n" + ",\n".join(rows) + "\n}\n")
