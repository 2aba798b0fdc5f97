"""Predicted beside measured test errors on scikit-learn's bundled data, for up to a fifth of their rows.

The exit code is 1 if ridge regression on the digits is off by more than 5%.

    python benchmarks/real_data.py [PICTURE]
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from sklearn import datasets
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import scale

import jaxreplica

pixels, digit = datasets.load_digits(return_X_y=True)
tumours, benign = datasets.load_breast_cancer(return_X_y=True)
patients, progress = datasets.load_diabetes(return_X_y=True)
CASES = [
    ("Digits, odd or even", pixels / 16, digit % 2, Ridge(), 1000),
    ("Digits, ten outputs", pixels / 16, np.eye(10)[digit], Ridge(), 300),
    ("Digits, odd or even", pixels / 16, digit % 2, KernelRidge(0.01, kernel="rbf", gamma=0.05), 100),
    ("Digits, odd or even", pixels / 16, digit % 2, LogisticRegression(), 200),
    ("Digits, raw pixels", pixels, digit % 2, Ridge(), 500),
    ("Diabetes", patients, progress, Ridge(0.1), 500),
    ("Breast cancer", scale(tumours), benign, Ridge(), 500),
    ("Breast cancer", scale(tumours), benign, LogisticRegression(), 200),
]


def main() -> int:
    """Print the table in Markdown."""
    print("| Data | Estimator | Examples | Predicted | Measured | Off by |\n" + "|---" * 6 + "|")
    worst, figure = [], Figure(figsize=(12, 6.5), layout="constrained")
    for (name, inputs, labels, estimator, subsamples), ax in zip(CASES, figure.subplots(2, 4).flat, strict=True):
        sizes = [len(labels) // part for part in (40, 20, 10, 5)]
        found = jaxreplica.from_data(inputs, labels, estimator, examples=sizes, subsamples=subsamples)
        off = found["test_error"] / found["measured"] - 1
        columns = (found["examples"], "d"), (found["test_error"], ".4g"), (found["measured"], ".4g"), (off, "+.1%")
        cells = [", ".join(format(value, style) for value in values.values) for values, style in columns]
        print(f"| {name} | `{estimator}` | {' | '.join(cells)} |", flush=True)
        print(
            f"standard errors up to {float((found['standard_error'] / found['measured']).max()):.1%}", file=sys.stderr
        )
        worst.append(float(abs(off).max(skipna=False)))
        jaxreplica.plot.measurements(found, label="predicted", ax=ax).set_title(
            f"{name}\n{type(estimator).__name__}", size=10
        )
    for path in sys.argv[1:]:
        figure.savefig(path, dpi=100)
    return int(not all(off <= 0.05 for off in worst[:2]))


if __name__ == "__main__":
    sys.exit(main())
