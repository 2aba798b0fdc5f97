"""The logistic distribution as a mixture of Gaussians."""

import functools

import numpy as np

from jaxreplica.numerics.adaptive import compress


@functools.cache
def logistic_mixture(count: int = 18) -> tuple[np.ndarray, np.ndarray]:
    """Shares p and variances s² with Σ p N(x/s) = 1/(1 + e^−x).

    Half of s has Kolmogorov's distribution (Stefanski 1991). This is its Gauss rule in ln s.
    """
    log_scales = np.arange(-1.4, 2.45, 0.025)
    half, k = np.exp(log_scales)[:, None] / 2, np.arange(1, 40)
    odd = (2 * k - 1) * np.pi / half
    # Each of the density's two series cancels on the other's side.
    density = np.where(
        half[:, 0] > 0.8,
        np.sum(8 * half * k**2 * (-1.0) ** (k - 1) * np.exp(-2 * (k * half) ** 2), axis=1),
        np.sum(np.sqrt(2 * np.pi) / half**2 * (odd**2 / 4 - 1) * np.exp(-(odd**2) / 8), axis=1),
    )
    points, shares = compress(log_scales, density * half[:, 0], count)
    return shares / shares.sum(), np.exp(2 * points)
