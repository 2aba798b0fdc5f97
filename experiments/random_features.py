"""Random features: 400 examples of 100 inputs."""

import numpy as np
import xarray as xr

import jaxreplica
from experiments import Report
from jaxreplica import plot

SLOW = True
INPUTS, EXAMPLES, NOISE = 100, 400, 0.3
RIDGES = [1e-4, 1e-2, 0.3]


def run(report: Report) -> None:
    random = np.random.default_rng(0)
    teacher, directions = random.normal(size=INPUTS), random.normal(size=(2000, INPUTS))
    teacher /= np.linalg.norm(teacher)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)

    def theory(width: int) -> list[float]:
        """The features are sign(F x), whose covariances are exact. The theory takes them to be Gaussian."""
        chosen = directions[:width]
        student = 2 / np.pi * np.arcsin((chosen @ chosen.T).clip(-1, 1))
        np.fill_diagonal(student, 1.0)
        spectrum = jaxreplica.Spectrum.from_covariances(
            student=student, teacher=np.eye(INPUTS), cross=np.sqrt(2 / np.pi) * chosen.T, weights=teacher
        )
        models = (jaxreplica.preset("least-squares", ridge=r, output_noise=NOISE, inputs=spectrum) for r in RIDGES)
        return [float(jaxreplica.solve(model, EXAMPLES / width).generalization_error) for model in models]

    def fitted(width: int) -> float:
        """Ridge regression on the real features, tested on fresh inputs."""
        inputs = random.normal(size=(EXAMPLES + 2000, INPUTS))
        features, fields = np.sign(inputs @ directions[:width].T) / width**0.5, inputs @ teacher
        seen, labels = features[:EXAMPLES], fields[:EXAMPLES] + NOISE * random.normal(size=EXAMPLES)
        weights = np.linalg.solve(seen @ seen.T + RIDGES[1] * np.eye(EXAMPLES), labels) @ seen
        return np.mean((features @ weights - fields)[EXAMPLES:] ** 2)

    widths = [20, 50, 100, 150, 200, 250, 300, 350, 380, 400, 420, 460, 550, 700, 1000, 1400, 2000]
    errors = np.array([theory(width) for width in widths])
    data = xr.Dataset({"mean_squared_error": (("features", "ridge"), errors)}, {"features": widths, "ridge": RIDGES})
    tried = [50, 200, 400, 700, 2000]
    runs = np.array([[fitted(width) for _ in range(10)] for width in tried])
    mean, bar = runs.mean(axis=1), runs.std(axis=1, ddof=1) / 10**0.5

    ax = plot.curves(report.save("theory", data), "mean_squared_error", x="features", ax=report.axes())
    ax.errorbar(tried, mean, bar, fmt="o", markersize=4, color=plot.COLOURS[1], label="fits of the real features")
    ax.set(xscale="log", yscale="log")
    ax.legend(frameon=False, fontsize="small")

    expected = data["mean_squared_error"].sel(ridge=RIDGES[1], features=tried).values
    report.claim("every theory point converged", np.isfinite(errors))
    report.claim("the real features follow the theory within three standard errors", abs(mean - expected) < 3 * bar)
    report.number("features at the peak, for ridge 1e-4", data["mean_squared_error"][:, 0].idxmax("features"))
