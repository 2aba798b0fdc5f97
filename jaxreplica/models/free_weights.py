"""Weights with a free norm, held by a penalty or drawn from a posterior."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxreplica.models.parameters import PARAMETERS, Parameter, columns, number
from jaxreplica.models.spectra import Spectrum
from jaxreplica.models.weights import AbstractWeightSpace, Spherical
from jaxreplica.numerics import Features
from jaxreplica.numerics.elementwise import is_traced
from jaxreplica.numerics.proximal import ProximalMap

# A penalty of 0 means the limit from above, and these stand for it.
_LEAST_RIDGE = 1e-30
_LEAST_LASSO = 1e-20
_RIDGE_BESIDE_LASSO = 1e-45


_SHARES = Parameter("shares", "", 0)
_MEANS = Parameter("means", "")
_VARIANCES = Parameter("variances", "", 0)


class Prior(eqx.Module):
    """Independent weights, each drawn from a mixture of Gaussians. A variance of 0 is a single value.

    The shares are scaled to sum to 1, and the weights to a mean square of 1. `Prior()` is the Gaussian teacher, and
    `Prior(means=[-1, 1], variances=0)` the Ising one.

    Args:
        shares: How likely each component is. A single number stands for all components, here and below.
        means: Their means.
        variances: Their variances.
    """

    shares: Array
    means: Array
    variances: Array

    def __init__(self, *, shares: Any = 1.0, means: Any = 0.0, variances: Any = 1.0) -> None:
        shares, means, variances = columns({_SHARES: shares, _MEANS: means, _VARIANCES: variances})
        power = jnp.sum(shares * (means**2 + variances))
        if not is_traced(power) and power == 0:
            raise ValueError("a prior needs a component with a positive share and weights that are not all 0")
        scale = jnp.sum(shares) / power
        self.shares, self.means, self.variances = shares / jnp.sum(shares), means * jnp.sqrt(scale), variances * scale

    @staticmethod
    def sparse(density: ArrayLike) -> "Prior":
        """This share of the weights is Gaussian, and the rest are 0."""
        density = PARAMETERS["teacher_density"].convert(density)
        if density.ndim:
            raise ValueError(f"teacher_density must be one number, got shape {density.shape}: use sweep or jax.vmap")
        return Prior(shares=jnp.stack([1 - density, density]), variances=[0.0, 1.0])

    def in_range(self) -> Array:
        """Whether this is a distribution."""
        return jnp.all(_SHARES.holds(self.shares) & _MEANS.holds(self.means) & _VARIANCES.holds(self.variances))

    def sample(self, key: PRNGKeyArray, dimension: int) -> Array:
        """Independent weights."""
        which_key, value_key = jax.random.split(key)
        which = jax.random.choice(which_key, self.shares.size, (dimension,), p=self.shares)
        return self.means[which] + jnp.sqrt(self.variances[which]) * jax.random.normal(value_key, (dimension,))


class FreeWeights(AbstractWeightSpace):
    """Real weights of any norm. The student minimises Σ V + Σ_i (ridge · J_i²/2 + lasso · |J_i|), at T = 0.

    A penalty of 0 means the limit from above: the unpenalised minimum where there is one, else the least-norm fit.

    Attributes:
        ridge: λ. Without it and without `lasso`, it is 0.
        lasso: The weight of the ℓ¹ penalty.
        prior: The distribution of the teacher's weights, by default Gaussian. Only the lasso and the Bayes rule
            depend on it.
        inputs: The covariance of the inputs, by default the identity. It has a theory only for the ridge.
    """

    ridge: Array | None = number("ridge")
    lasso: Array | None = number("lasso")
    prior: Prior | None = eqx.field(default=None, kw_only=True)
    inputs: Spectrum | None = eqx.field(default=None, kw_only=True)

    def __check_init__(self) -> None:
        for name, kind in (("prior", Prior), ("inputs", Spectrum)):
            if not isinstance(part := getattr(self, name), kind | None):
                raise TypeError(f"{name} must be a {kind.__name__}, got {part!r:.60}")
        if self.inputs is not None and (self.lasso is not None or self.prior is not None):
            raise ValueError("correlated inputs have a theory only for the ridge: leave out lasso and the prior")

    @property
    def free(self) -> bool:
        return True

    def in_unit(self, deviation: Array | float) -> "FreeWeights":
        """The same penalty on the weights J · deviation, which give the same fields on inputs of variance 1."""
        scales = {"ridge": deviation**2, "lasso": deviation}
        scaled = {name: own / scale for name, scale in scales.items() if (own := getattr(self, name)) is not None}
        return eqx.tree_at(lambda own: [getattr(own, name) for name in scaled], self, list(scaled.values()))

    @property
    def penalised(self) -> bool:
        """Whether a penalty was given, even one of 0."""
        return self.ridge is not None or self.lasso is not None

    @property
    def quadratic(self) -> Array:
        """λ, kept above 0."""
        if self.ridge is None:
            return jnp.float64(_LEAST_RIDGE if self.lasso is None else _RIDGE_BESIDE_LASSO)
        return self.ridge + jnp.where(self.ridge == 0, _LEAST_RIDGE, 0.0)

    @property
    def linear(self) -> Array:
        """The weight of the ℓ¹ penalty, kept above 0 if it is the only one."""
        if self.lasso is None:
            return jnp.float64(0.0)
        return self.lasso + jnp.where((self.ridge is None) & (self.lasso == 0), _LEAST_LASSO, 0.0)

    @property
    def vanishing(self) -> Array:
        """Whether the whole penalty is 0."""
        return jnp.asarray(sum(part for part in (self.ridge, self.lasso) if part is not None) == 0)

    @property
    def teacher_prior(self) -> Prior:
        """The prior, given or Gaussian."""
        return Prior() if self.prior is None else self.prior

    def shrinkage(self, step: Array) -> ProximalMap:
        """The proximal map of the ℓ¹ penalty, with this step: the soft threshold."""
        threshold = self.linear * step

        def move(field: Array) -> Array:
            return jnp.where(field > threshold, -threshold, jnp.where(field < -threshold, threshold, -field))

        def minimise(field: Array) -> tuple[Array, Array]:
            weight = field + move(field)
            return weight, self.linear * jnp.abs(weight)

        return ProximalMap(minimise, Features(breaks=[-threshold, threshold]), exact_move=move)

    def sample(self, key: PRNGKeyArray, dimension: int) -> Array:
        """A teacher's weights."""
        return (Spherical() if self.prior is None else self.prior).sample(key, dimension)
