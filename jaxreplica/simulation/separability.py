"""Whether a training set can be learnt at all (section 4.5), and by how wide a margin."""

import numpy as np
from numpy.typing import ArrayLike

# A margin below this share of the patterns' length is rounding error.
_RESOLUTION = 1e-10


def most_stable(patterns: np.ndarray) -> tuple[np.ndarray, float]:
    """The unit vector with the greatest least stability, and that stability. Both are 0 if none is positive.

    That vector points at the point of the patterns' convex hull that is nearest to the origin, and no student
    exists if the hull holds the origin. Non-negative least squares finds the point in finitely many steps.
    """
    from scipy.optimize import nnls

    count, dimension = patterns.shape
    nobody, length = (np.zeros(dimension), 0.0), np.linalg.norm(patterns, axis=1).max()
    if length == 0:
        return nobody
    system = np.vstack([patterns.T / length, np.ones(count)])
    shares, distance = nnls(system, np.append(np.zeros(dimension), 1.0), maxiter=100 * (count + dimension))
    if distance < _RESOLUTION:
        return nobody
    # Summing the patterns would cancel the digits of a narrow margin. Those on the margin fix the student directly.
    support = patterns[shares > 0]
    student = np.linalg.lstsq(support, np.ones(len(support)))[0]
    if not np.all(patterns @ student > 0):
        return nobody
    student /= np.linalg.norm(student)
    return student, float(np.min(patterns @ student))


def is_separable(inputs: ArrayLike, labels: ArrayLike) -> bool:
    """Whether some perceptron without a threshold gives every input its label, with a stability above 0.

    Unlike a learning rule, the test always ends. `True` is confirmed on a student that it found. `False` means that
    a mixture of the labelled inputs, each scaled to length 1, cancels to about 1e-10.

    Args:
        inputs: One row for each example. To allow a threshold, append a column of ones.
        labels: +1 or −1 for each example.

    Raises:
        ValueError: The shapes do not match, an input is not a finite number, or a label is not ±1.
    """
    inputs, labels = np.asarray(inputs), np.asarray(labels)
    if inputs.ndim != 2 or not inputs.shape[1] or labels.shape != inputs.shape[:1]:
        raise ValueError(f"inputs must have shape (p, N) and labels (p,), got {inputs.shape} and {labels.shape}")
    if inputs.dtype.kind not in "fiub" or not np.isfinite(inputs).all():
        raise ValueError("inputs must be finite real numbers")
    if labels.dtype.kind not in "fiu" or not np.all(np.abs(labels) == 1):
        raise ValueError("labels must be +1 or -1: turn labels 0 and 1 into them with 2 * labels - 1")
    patterns = labels[:, None] * inputs.astype(np.float64)
    sizes = np.abs(patterns).max(axis=1, keepdims=True)
    if not sizes.size or not sizes.all():
        return not sizes.size
    patterns /= sizes
    return most_stable(patterns / np.linalg.norm(patterns, axis=1, keepdims=True))[1] > 0
