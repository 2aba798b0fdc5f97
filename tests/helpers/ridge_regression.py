"""Ridge regression on white inputs, in closed form from the Marchenko–Pastur law."""

import numpy as np


def ridge_error(alpha, ridge, noise):
    """The mean square of u − λ."""
    middle = alpha - 1 - ridge
    kappa = (np.sqrt(middle**2 + 4 * alpha * ridge) - middle) / (2 * alpha)
    return (alpha * kappa**2 + noise**2) / (alpha * (1 + kappa) ** 2 - 1)
