"""Teachers whose real labels are more than their field plus noise: phase retrieval, and a user's P(y | u)."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxreplica._backend.control import where_needed
from jaxreplica._backend.switches import at_once
from jaxreplica.models.information import LABELS, NODES, Table, labels_at, tabulate
from jaxreplica.models.parameters import Parameter
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Step
from jaxreplica.numerics.arguments import require_double_precision
from jaxreplica.numerics.elementwise import as_pytree, is_traced, values_of
from jaxreplica.numerics.price import slope
from jaxreplica.numerics.special import log1p_deficit

# The trapezoid rule for ∫₀^∞ dk sech(πk/2), in asinh k. It has 1 + k² and the weights.
_SQUARES = np.cosh(0.2 * np.arange(22)) ** 2
_SECANTS = np.sqrt(_SQUARES) / np.cosh(np.pi / 2 * np.sqrt(_SQUARES - 1)) * np.append(0.5, np.ones(21))
_SECANTS /= _SECANTS.sum()
_SPREAD = np.linspace(-8, 8, 321)
_MOST_VALUES = 2048
_MOST_FINENESS = 4


class AbstractRealTeacher(AbstractTeacher):
    """Such labels have a theory for the Bayes rule. It asks what they tell of a field of variance v = 1 − q."""

    noise_variance = math.nan

    @abc.abstractmethod
    def log_likelihood(self, label: Array, mean: Array, variance: Array) -> Array:
        """ln Z*(y; m, v), elementwise in the label and the mean."""

    @abc.abstractmethod
    def energetic(self, overlap: Array, variance: Array) -> Array:
        """G_E = ∫Dt ∫dy Z* ln Z*, less its value at q = 0."""

    @abc.abstractmethod
    def information(self, overlap: Array, variance: Array) -> Array:
        """2 dG_E/dq = ∫Dt ∫dy (∂_m Z*)²/Z*."""

    @property
    def label_entropy(self) -> float:
        """−G_E at q = 0, or NaN if that is not known."""
        return math.nan

    @property
    def exact(self) -> bool:
        """Whether the labels have no noise, so that they can reveal the weights."""
        return False

    @property
    def real_labels(self) -> bool:
        return True

    @property
    def nonlinear(self) -> bool:
        return True

    def likelihood(self, label: ArrayLike, mean: Array, variance: Array) -> Array:
        return jnp.exp(self.log_likelihood(jnp.asarray(label), mean, variance))

    def steps(self, variance: Array) -> list[Step]:
        return []

    def noiseless(self) -> "AbstractRealTeacher":
        return self


def _sign_and_size(odds: Array) -> Array:
    """G_E of phase retrieval, less its value at q = 0, from q/(1 − q).

    What is unknown of the sign of u is E ln(1 + exp(−2um/v)). The product um has an elementary generating function, so
    a Mellin transform leaves the one integral ∫₀^∞ dk sech(πk/2) / (1 + k²)√(1 + (1 + k²) q/v). At small q its slope
    cancels that of −½ ln v, and the first form has neither.
    """
    small, root = jnp.where(odds < 1, odds, 0.0), jnp.sqrt(1 + _SQUARES * odds)
    near = _SQUARES * small**2 * (root + 2) / (2 * root * (root + 1) ** 2) - log1p_deficit(small) / 2
    return jnp.sum(_SECANTS * jnp.where(odds < 1, near, jnp.log1p(odds) / 2 + (1 / root - 1) / _SQUARES))


class PhaseRetrieval(AbstractRealTeacher):
    """The label is y = |u|, without noise."""

    @property
    def exact(self) -> bool:
        return True

    @property
    def label_entropy(self) -> float:
        return math.log(math.pi * math.e / 2) / 2

    def log_likelihood(self, label: Array, mean: Array, variance: Array) -> Array:
        exponents = (-((label + side * mean) ** 2) / (2 * variance) for side in (1, -1))
        return jnp.logaddexp(*exponents) - jnp.log(2 * jnp.pi * variance) / 2

    def energetic(self, overlap: Array, variance: Array) -> Array:
        return _sign_and_size(overlap / variance)

    def information(self, overlap: Array, variance: Array) -> Array:
        return 2 * slope(_sign_and_size)(overlap / variance) / variance**2

    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        return jnp.abs(field)


def _fixed_list(name: str, numbers: Any, most: int) -> tuple[float, ...]:
    if is_traced(numbers):
        raise ValueError(f"{name} must be concrete numbers")
    Parameter(name, "").check(numbers)
    if np.size(numbers) > most:
        raise ValueError(f"{name} may list at most {most} numbers, got {np.size(numbers)}")
    return tuple(np.unique(np.asarray(numbers, float)).tolist())


class RealTeacher(AbstractRealTeacher):
    """Real labels from any density P(y | u), for the Bayes rule. Errors are mean squares of u − λ.

    What the labels tell of the field is tabulated once, over all q, and checked on another quadrature.

    Args:
        density: P(y | u), as a JAX function of the numbers y and u. What it closes over can be differentiated. It must
            be smooth in y, and continuous in u.
        values: For labels that take only some values, such as counts: all of those. P is then a probability.
        kinks: The fields other than 0 at which the slope of P in u jumps.
        fineness: A factor from 1 to 4 on the nodes of each quadrature. By default it is 1, or 2 if concrete numbers
            need that.

    Raises:
        ValueError: If P is NaN, negative, not normalised or too rough. For a traced P the solver gives the status
            `INVALID_PARAMETER` instead.
    """

    density: Callable[[Array, Array], Array]
    table: Table
    settings: tuple[tuple[float, ...], tuple[float, ...], int] = eqx.field(static=True)

    def __init__(
        self,
        density: Callable[[Array, Array], Array],
        *,
        values: ArrayLike | Sequence[float] = (),
        kinks: ArrayLike | Sequence[float] = (),
        fineness: int | None = None,
    ) -> None:
        require_double_precision()
        if not callable(density):
            raise TypeError(f"a teacher needs a function P(y | u) of the label and the field, got {density!r:.60}")
        if fineness is not None and not (isinstance(fineness, int) and 1 <= fineness <= _MOST_FINENESS):
            raise ValueError(f"fineness must be an integer in [1, {_MOST_FINENESS}], got {fineness!r:.60}")
        lists = _fixed_list("values", values, _MOST_VALUES), _fixed_list("kinks", kinks, 8)
        self.density, settings = (
            as_pytree(lambda y, u: density(y, u), np.float64(0.0), what="a density"),
            (*lists, fineness or 1),
        )
        table = Table(jnp.full(NODES, jnp.nan), jnp.float64(jnp.nan), jnp.full(4, jnp.nan), jnp.full(3, jnp.nan))
        if (known := values_of(self.density)) is not None:
            table = jax.device_get(at_once(tabulate, known, *settings))
            if fineness is None and table.faults[2] > 1 >= max(table.faults[:2]):
                table = jax.device_get(at_once(tabulate, known, *(settings := (*lists, 2))))
            table.refuse_faults()
        self.table, self.settings = jax.tree.map(jnp.asarray, table), settings

    def located(self) -> "RealTeacher":
        if not jax.tree.leaves(self.density):
            return self
        table = where_needed(jnp.asarray(True), lambda density: tabulate(density, *self.settings), self.density)
        return eqx.tree_at(lambda own: own.table, self, table)

    def in_range(self) -> Array:
        """Whether the table shows no fault."""
        return jnp.all(self.table.faults <= 1)

    def energetic(self, overlap: Array, variance: Array) -> Array:
        return self.table.integral(variance) / 2

    def information(self, overlap: Array, variance: Array) -> Array:
        return self.table.information(overlap, variance)

    def log_likelihood(self, label: Array, mean: Array, variance: Array) -> Array:
        """The nodes stay where they are, so that derivatives in the mean fall on the Gaussian, and miss no kink."""
        fields = lax.stop_gradient(mean)[..., None] + jnp.sqrt(variance) * _SPREAD
        weights = jnp.exp(-((fields - mean[..., None]) ** 2) / (2 * variance)) / np.exp(-(_SPREAD**2) / 2).sum()
        return jnp.log(jnp.sum(weights * jnp.vectorize(self.density)(label[..., None], fields), axis=-1) + 1e-100)

    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        """By inverting the distribution function of each label."""
        values = self.settings[0]
        labels, widths = labels_at(self.table.span, values, 8 * LABELS * self.settings[2])

        def draw(pair: tuple[Array, Array]) -> Array:
            masses = widths * jnp.vectorize(self.density)(labels, pair[0])
            below = jnp.cumsum(masses)
            if values:
                return labels[jnp.sum(below < pair[1] * below[-1])]
            return jnp.interp(pair[1] * below[-1], below - masses / 2, labels)

        return lax.map(draw, (field.ravel(), jax.random.uniform(key, (field.size,))), batch_size=64).reshape(
            field.shape
        )
