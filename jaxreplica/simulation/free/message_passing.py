"""Generalised approximate message passing, which estimates the posterior's mean from the prior's mean onwards."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica.models import AbstractTeacher, LinearTeacher, Prior
from jaxreplica.numerics.price import slope, with_slope
from jaxreplica.simulation.free.training_sets import TrainingSet

_DAMPING = 0.5
_SETTLED = 1e-7
_LEAST_VARIANCE = 1e-20

Channel = Callable[[np.ndarray, np.ndarray, float], np.ndarray]
"""From labels and the mean and variance of their fields to the first two derivatives of ln Z* in that mean."""


def _scores(offsets: np.ndarray, shares: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The first two derivatives of the log density of a mixture of Gaussians, at these distances from their means."""
    with np.errstate(divide="ignore"):
        logs = np.log(shares) - (offsets**2 / variances + np.log(variances)) / 2
    odds = np.exp(logs - logs.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    pulls = -offsets / variances
    first = (odds * pulls).sum(axis=1)
    return np.stack([first, (odds * ((pulls - first[:, None]) ** 2 - 1 / variances)).sum(axis=1)])


@eqx.filter_jit
def _binary_scores(teacher: AbstractTeacher, labels: Array, means: Array, variance: Array) -> Array:
    return jnp.stack(with_slope(slope(lambda mean: teacher.evidence(labels * mean, variance)))(means))


def channel_of(teacher: AbstractTeacher) -> Channel:
    """What a label says of its field."""
    if not isinstance(teacher, LinearTeacher):
        return lambda labels, means, variance: np.asarray(_binary_scores(teacher, labels, means, np.asarray(variance)))  # pyright: ignore
    shares, noises = map(np.asarray, teacher.label_rule())
    return lambda labels, means, variance: _scores((means - labels)[:, None], shares, noises + variance)


def pass_messages(data: TrainingSet, prior: Prior, channel: Channel, limit: int) -> tuple[np.ndarray, bool, int]:
    """The estimate, whether it settled, and the number of iterations."""
    inputs, (count, dimension) = data.inputs, data.inputs.shape
    shares, means = np.asarray(prior.shares), np.asarray(prior.means) * data.scale
    variances = np.asarray(prior.variances) * data.scale**2
    estimate = anchor = np.full(dimension, shares @ means)
    variance, forces = shares @ (variances + means**2) - estimate[0] ** 2, np.zeros(count)
    for iteration in range(1, limit + 1):
        variance = max(variance, _LEAST_VARIANCE)
        first, second = channel(data.labels, inputs @ estimate - variance * forces, variance)
        forces, anchor = forces + _DAMPING * (first - forces), anchor + _DAMPING * (estimate - anchor)
        # The two are equal on average, but only the second is always positive.
        noise = dimension / (-second.sum() if second.sum() < 0 else first @ first + 1e-100)
        observed = anchor + noise * (forces @ inputs)
        pull, bend = _scores(observed[:, None] - means, shares, variances + noise)
        previous, estimate, doubt = estimate, observed + noise * pull, noise * np.mean(1 + noise * bend)
        variance += _DAMPING * (doubt - variance)
        change = np.sqrt(np.mean((estimate - previous) ** 2 + (estimate - anchor) ** 2))
        # Once discrete weights are certain no example exerts a force, and going on would forget them.
        if not change > _SETTLED or (doubt < _SETTLED**2 and noise < 1):
            return estimate, bool(np.isfinite(change)), iteration
    return estimate, False, limit
