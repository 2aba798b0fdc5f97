"""Two Gaussian clusters: the ridge, and where they can be separated."""

import numpy as np

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True


def run(report: Report) -> None:
    left, right = report.axes(2)
    axes = {"alpha": np.linspace(0.05, 6, 120), "intercept": True, "cluster_variance": 1.0, "class_balance": 0.5}
    square = report.save("square", jaxreplica.sweep("square", ridge=[1e-4, 0.1, 10.0], **axes))
    bayes = report.save("bayes", jaxreplica.sweep("bayes", **axes))
    plot.curves(square, ax=left)
    plot.curves(bayes, label="Bayes", ax=left)
    left.set(title="The square loss on equal clusters")
    report.claim("a stronger ridge is always better", square["generalization_error"].diff("ridge") < 0)

    grid = {"class_balance": [0.1, 0.2, 0.5], "cluster_variance": np.geomspace(0.4, 20, 12)}
    lines = report.save("capacity", jaxreplica.phase_diagram("max-stability", alpha=(1.9, 30), intercept=True, **grid))
    for share, line in zip(grid["class_balance"], lines["alpha"].isel(event=0), strict=True):
        right.semilogx(line["cluster_variance"], line, label=f"class balance {share}")
    right.set(title="Separable below each line", xlabel="cluster variance", ylabel="examples per weight α")
    right.legend(frameon=False)
    report.claim("every capacity is above that of random labels", lines["alpha"] > 2)
