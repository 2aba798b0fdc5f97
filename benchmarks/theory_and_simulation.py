"""Theory against real learning at finite N, for every algorithm, with and without noise.

A row agrees if every run converged and each compared field is within 3 standard errors + 1/N of the theory (the
allowance is scaled by the field's size where that is above 1). Rows whose theory is unstable, or describes another
algorithm, show the difference and claim nothing. Enumeration shows the trend in N. Exits 1 if a row disagrees.

    python benchmarks/theory_and_simulation.py [--dimension 200] [--effort 1] [--only hebb,sampler]
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import jaxreplica
from jaxreplica.simulation import average

FIELDS = (
    "generalization_error",
    "prediction_error",
    "training_error",
    "teacher_overlap",
    "self_overlap",
    "achieved_margin",
    "energy",
    "entropy",
)
EASY_FIRST = jaxreplica.Staircase(np.array([0.0, 1.0]), np.array([1.0, 0.0]))
ISING_SIZES = (10, 15, 20)


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    algorithm: str
    preset: str
    alpha: float
    realizations: int
    parameters: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


def with_and_without_noise(algorithm: str, preset: str, alpha: float, runs: int, **parameters: Any) -> list[Case]:
    """Two rows that share their compiled programs."""
    return [Case(algorithm, preset, alpha, runs, parameters | {"label_noise": noise}) for noise in (0.0, 0.1)]


WEDGES = with_and_without_noise("sampler", "gibbs", 2, 10, wedge=0.4, temperature=0.5)
CASES = [
    *with_and_without_noise("hebb", "hebb", 2, 200),
    *with_and_without_noise("least-squares", "adaline", 0.5, 100),
    *with_and_without_noise("least-squares", "adaline", 2, 50),
    *with_and_without_noise("adatron", "max-stability", 2, 20),
    *with_and_without_noise("descent", "logistic", 2, 50),
    *with_and_without_noise("descent", "perceptron", 2, 20),
    *with_and_without_noise("descent", "adatron", 2, 50),
    *with_and_without_noise("sampler", "gibbs", 2, 10, temperature=0.0),
    *with_and_without_noise("sampler", "gibbs", 2, 10, temperature=0.5),
    *with_and_without_noise("sampler", "logistic", 2, 10, temperature=0.3),
    *with_and_without_noise("bayes-point", "bayes", 2, 10),
    *with_and_without_noise("perceptron-rule", "gibbs", 2, 20, temperature=0.0),
    *with_and_without_noise("hebb-queries", "hebb-queries", 2, 200),
    *with_and_without_noise("enumeration", "gibbs", 0.8, 40, weights="ising", temperature=0.5),
    Case("committee", "committee-queries", 2, 6),
    Case("hebb", "hebb", 2, 200, {"label_noise": 0.1}, {"inputs": "binary"}),
    Case("hebb", "hebb", 2, 200, {"input_noise": 0.5, "weight_noise": 0.5, "selection_threshold": 0.5}),
    Case("hebb", "hebb", 2, 200, {"teacher_threshold": 0.5, "teacher_wedge": 0.4}),
    Case("hebb", "hebb", 2, 200, {}, {"schedule": EASY_FIRST}),
    Case("bayes-point", "bayes", 2, 10, {"input_noise": 0.75}),
    *(replace(case, options={"samples": 600}) for case in WEDGES),
    Case("descent", "optimal", 2, 10),
    Case("descent", "optimal", 2, 10, {"label_noise": 0.1}),
    Case("descent", "adatron", 8, 20, {"margin": -0.5, "label_noise": 0.4}),
]


def theory_of(case: Case, model: jaxreplica.Model) -> Callable[[str], float]:
    """The theory's value of each field."""
    if "schedule" in case.options:
        curve = jaxreplica.evaluate_schedule(model, case.options["schedule"], case.alpha, points=2)
        return lambda name: float(curve[name][-1])
    solution = jaxreplica.solve(model, case.alpha)
    return lambda name: float(getattr(solution, name))


def rows(case: Case, dimension: int, effort: float) -> Iterator[tuple[str, bool]]:
    """The case's lines of the table, and whether each is a fault."""
    model = jaxreplica.preset(case.preset, **case.parameters)
    theory = theory_of(case, model)
    if case.preset == "optimal":
        wall = () if "label_noise" in case.parameters else 0
        best = jaxreplica.Potential(jaxreplica.optimal_potential(model, case.alpha), kinks=wall, minimum=np.inf)
        model = jaxreplica.Model(teacher=model.teacher, rule=best)
    runs = max(3, round(effort * case.realizations))
    settings = {key: value for key, value in case.parameters.items() if value} | case.options
    words = ", ".join(key if callable(value) else f"{key}={value}" for key, value in settings.items())

    for size in ISING_SIZES if case.algorithm == "enumeration" else (dimension,):
        data = jaxreplica.simulate(
            model, case.alpha, dimension=size, realizations=runs, seed=0, algorithm=case.algorithm, **case.options
        )
        points = {name: average(data, name) for name in FIELDS}
        gaps = {
            name: abs(float(point["mean"]) - theory(name))
            / (3 * float(point["standard_error"]) + max(1, abs(theory(name))) / size)
            for name, point in points.items()
        }
        gaps = {name: gap for name, gap in gaps.items() if np.isfinite(gap)}
        worst, converged = max(gaps, key=gaps.__getitem__, default=FIELDS[0]), int(data["converged"].sum())
        if case.algorithm == "enumeration":
            verdict = "trend"
        elif case.algorithm == "perceptron-rule":
            verdict = "not Gibbs"
        elif not theory("stable"):
            verdict = "theory unstable"
        else:
            verdict = "INCOMPLETE" if converged < runs else "agrees" if gaps[worst] <= 1 else "DISAGREES"
        error = points[FIELDS[0]]
        cells = (
            case.algorithm,
            f"`{case.preset}` {words}".strip(),
            f"{case.alpha:g}",
            str(size),
            f"{converged}/{runs}",
            f"{theory(FIELDS[0]):.4f}",
            f"{float(error['mean']):.4f} ± {float(error['standard_error']):.4f}",
            f"{gaps.get(worst, np.nan):.2f} {worst}",
            verdict,
        )
        yield f"| {' | '.join(cells)} |", verdict.isupper()


def main() -> int:
    """Print the table, a row at a time."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dimension", type=int, default=200)
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies every row's number of realizations")
    parser.add_argument("--only", help="algorithms, presets or parameters, with commas between")
    arguments = parser.parse_args()
    cases = [
        c
        for c in CASES
        if not arguments.only or {c.algorithm, c.preset, *c.parameters} & set(arguments.only.split(","))
    ]
    if not cases:
        parser.error(f"no row has the algorithm, preset or parameter {arguments.only}")

    print("| Algorithm | Model | α | N | Converged | ε, theory | ε, simulated | Worst gap ÷ allowed | Verdict |")
    print("|---" * 9 + "|")
    faults = 0
    for case in cases:
        for line, fault in rows(case, arguments.dimension, arguments.effort):
            print(line, flush=True)
            faults += fault
    print(f"\n{faults} rows are at fault. {time.process_time():.0f} CPU-seconds.")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
