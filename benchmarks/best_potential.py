"""How near the search for a potential comes to the Bayes error, starting from the logistic loss.

Each case runs in a fresh process, so that its time includes the imports and all compilation. The exit code is 1 if
a case is unconfirmed, below the Bayes error, or more than 0.2% above it.

    python benchmarks/best_potential.py
"""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import jaxreplica

CASES = [(0.5, {}), (2.0, {}), (8.0, {}), (5.0, {"label_noise": 0.1}), (5.0, {"input_noise": 0.75})]
ALLOWED = 2e-3


def measure(alpha: float, noise: dict[str, float]) -> tuple[str, bool]:
    """One row of the table, and whether the case passes."""
    began = time.perf_counter()
    result = jaxreplica.optimize_potential(jaxreplica.preset("logistic", **noise), alpha)
    wall, cpu = time.perf_counter() - began, time.process_time()
    bayes = float(jaxreplica.solve(jaxreplica.preset("bayes", **noise), alpha).generalization_error)
    excess = result.value / bayes - 1
    cells = [
        f"{alpha:g}",
        ", ".join(f"{name} {value}" for name, value in noise.items()) or "none",
        *(f"{error:.7f}" for error in (result.history[0], result.value, bayes)),
        f"{100 * excess:.5f}%",
        f"{result.history.size - 1}, {result.ending}",
        f"{cpu:.0f}",
        f"{wall:.0f}",
    ]
    return f"| {' | '.join(cells)} |", result.confirmed and 0 <= excess <= ALLOWED


def main() -> int:
    """Print the table in Markdown."""
    print("| α | Noise | Logistic ε | Found ε | Bayes ε | Excess | Steps | CPU s | Wall s |\n" + "|---" * 9 + "|")
    passed = True
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for case in CASES:
            row, good = pool.submit(measure, *case).result()
            print(row, flush=True)
            passed &= good
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
