"""The Gaussian population that a sample stands for: its spectrum, the teacher's place in it, and the noise.

A sample's own eigenvalues are too widely spread, and its own best fit has learnt some noise. But two functions of the
population can be read from ridge regression on all n examples, at each ridge μ, with κ = μ/(n − df):

    df(κ) = Σ s/(s + κ)        the trace of the hat matrix
    B(κ) = σ² + Σ t κ²/(s + κ)²    the leave-one-out error, times 1 − Σ s²/(s + κ)²/n

Here s is an eigenvalue, and t the variance of the labels that its direction explains. Both are linear in how many
eigenvalues, and how much of t, lie at each place of a fixed grid. Least squares finds those, none of them negative.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from jaxreplica.models import Spectrum

_PLACES = 128  # the same for all data, which therefore share one compiled program
_RIDGES = 200
_MOST_FREEDOM = 0.8  # a share of n; nearer to interpolation the sample says little about the population
_TRACE = 1e-12


class Sample(NamedTuple):
    """The eigenvalues above 0 of the examples' Gram matrix, their eigenvectors, and whether it has been centred."""

    eigenvalues: np.ndarray
    vectors: np.ndarray
    centred: bool

    @staticmethod
    def of_inputs(inputs: np.ndarray, *, centred: bool) -> "Sample":
        """Constant and repeated columns add no direction."""
        if centred:
            inputs = inputs - inputs[0]  # exactly 0 for a constant column, however large
            inputs -= inputs.mean(axis=0)
        vectors, sizes, _ = np.linalg.svd(inputs, full_matrices=False)
        kept = sizes > sizes[0] * max(inputs.shape) * np.finfo(float).eps
        return Sample(sizes[kept] ** 2, vectors[:, kept], centred)

    @staticmethod
    def of_kernel(gram: np.ndarray) -> "Sample":
        """Raises `ValueError` unless the matrix is an inner product of some features."""
        eigenvalues, vectors = np.linalg.eigh(gram)
        if eigenvalues[0] < -1e-6 * eigenvalues[-1] or np.abs(gram - gram.T).max() > 1e-6 * np.abs(gram).max():
            raise ValueError(
                "the kernel is not symmetric and positive semi-definite on these data, so it has no theory"
            )
        kept = eigenvalues > max(eigenvalues[-1] * len(gram) * np.finfo(float).eps, -4 * eigenvalues[0])
        return Sample(eigenvalues[kept], vectors[:, kept], centred=False)


class Population(NamedTuple):
    """At each eigenvalue, the number of dimensions and the variance that they explain; and the noise's variance."""

    eigenvalues: np.ndarray
    dimensions: np.ndarray
    signal: np.ndarray
    noise: float

    @staticmethod
    def of(sample: Sample, labels: np.ndarray) -> "Population":
        """From labels with a column for each output. Their variances are averaged."""
        gram, vectors, count = sample.eigenvalues, sample.vectors, len(labels) - sample.centred
        if not gram.size:
            raise ValueError("no column of X varies, so there is nothing to learn from")
        ridges = np.geomspace(gram.min() / 1e3, gram.max() * 1e2, _RIDGES)
        kept = gram / (gram + ridges[:, None])
        usable = kept.sum(axis=1) <= _MOST_FREEDOM * count
        ridges, kept = ridges[usable], kept[usable]
        freedom, slack = kept.sum(axis=1), np.sum(kept * (1 - kept), axis=1)
        kappa, second = ridges / (count - freedom), freedom - slack / (1 - slack / (count - freedom))

        labels = labels - sample.centred * labels.mean(axis=0)
        rest = 1 - sample.centred / len(labels) - kept @ (vectors**2).T
        left_out = sum(np.mean(((y - (kept * (y @ vectors)) @ vectors.T) / rest) ** 2, axis=1) for y in labels.T)
        bias = left_out / labels.shape[1] * (1 - second / count) * count / len(labels)

        places = np.geomspace(
            (gram.min() / count if usable.all() else kappa[0] / 50) / 2, 2 * gram.max() / count, _PLACES
        )
        lost = kappa[:, None] / (places + kappa[:, None])
        # What no ridge of the sample resolves is noise.
        *signal, noise = _mixture(np.column_stack([lost**2 * (places > kappa[0] / 3), np.ones(len(lost))]), bias)
        return Population(places, _mixture(1 - lost, freedom), np.array(signal), noise)

    @property
    def dimension(self) -> float:
        """N."""
        return self.dimensions.sum()

    @property
    def trace(self) -> float:
        """The mean square length of an input."""
        return float(self.dimensions @ self.eigenvalues)

    @property
    def variance(self) -> float:
        """That of the labels."""
        return self.signal.sum() + self.noise

    def within_classes(self) -> "Population":
        """For labels of two classes: the population about the means of those, with the direction that parts them.

        That takes one direction's worth of variance out of the covariance, so both functions follow from the formula
        of Sherman and Morrison. The signal is then the variance of the means, in units of the classes' own.
        """
        top, unexplained = self.eigenvalues[-1], max(self.noise / self.variance, 1e-3)
        places = np.geomspace(self.eigenvalues[0] * unexplained, top, _PLACES)
        kappa = np.geomspace(places[0] / 100, top * 100, _RIDGES)[:, None]
        before, after = self.eigenvalues / (self.eigenvalues + kappa), places / (places + kappa)
        shares = (self.signal + _TRACE * self.variance) / (self.variance * (1 + _PLACES * _TRACE))
        explained = np.minimum(before @ shares, 1 - unexplained)
        freedom = before @ self.dimensions - (before * (1 - before)) @ shares / (1 - explained)
        dimensions = _mixture(after, np.maximum(freedom, before @ self.dimensions / 100))
        return Population(places, dimensions, _mixture(after, explained / (1 - explained)), 1.0)

    def spectrum(self, hidden: float) -> Spectrum:
        """With a mean eigenvalue of 1, and this share of the teacher's field hidden from the student."""
        shares, signal = self.dimensions / self.dimension + _TRACE, self.signal / self.variance + _TRACE**2
        eigenvalues = self.eigenvalues * self.dimension / self.trace
        return Spectrum(
            eigenvalues, teacher=signal / (shares * eigenvalues), shares=shares, hidden=min(hidden, 1 - _TRACE)
        )


def _mixture(parts: np.ndarray, total: np.ndarray) -> np.ndarray:
    """The amounts of the columns, none negative, whose sum has the least relative error."""
    parts = parts / np.maximum(total, _TRACE * total.max())[:, None]
    sizes = np.linalg.norm(parts, axis=0) + np.finfo(float).tiny
    return nnls(parts / sizes, np.minimum(total / (_TRACE * total.max()), 1), maxiter=100 * parts.shape[1])[0] / sizes
