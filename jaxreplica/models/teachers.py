"""Teachers: how labels arise from the teacher's field u."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxreplica.models.parameters import number
from jaxreplica.numerics import Features, Step
from jaxreplica.numerics.special import normal_density


class Examples(NamedTuple):
    """The examples of one label y, as a student of length 1 sees them. Its stability is `offset` + t, for Gaussian t.

    Attributes:
        offset: 0, unless the inputs have a mean that depends on the label.
        weight: Given t and a shift of the mean of y u, Z*.
        features: Those of the weight in t.
        below: Given a t, the mean weight below it, if that has a closed form.
    """

    offset: ArrayLike
    weight: Callable[[Array, Array | float], Array]
    features: Features
    below: Callable[[Array], Array] | None = None


class AbstractTeacher(eqx.Module):
    """A source of labels ±1. Subclass it for a teacher of your own: it works with every rule."""

    @abc.abstractmethod
    def likelihood(self, label: int, mean: Array, variance: Array) -> Array:
        """Z*(y; m, v) = ∫Dz P(y | u) at u = m + √v z, elementwise in the mean. Selection weights each u."""

    @abc.abstractmethod
    def steps(self, variance: Array) -> list[Step]:
        """The means at which `likelihood` changes quickly, and over what widths."""

    @abc.abstractmethod
    def noiseless(self) -> "AbstractTeacher":
        """The teacher against which the generalization error is measured."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        """Labels drawn from P(y | u), for an array of fields u."""

    @property
    def symmetric(self) -> bool:
        """Whether P(−y | −u) = P(y | u). Saying so halves the work, and allows the Bayes rule."""
        return False

    @property
    def monotone(self) -> bool | None:
        """Whether P(+ | u) grows with u, or None if unknown. Unless it does, the solver searches for several states."""
        return None

    @property
    def selective(self) -> bool:
        """Whether the training inputs are chosen, so that their fields are not Gaussian."""
        return False

    @property
    def real_labels(self) -> bool:
        """Whether a label is a real number, and not ±1."""
        return False

    @property
    def nonlinear(self) -> bool:
        """Whether real labels are more than the field plus noise."""
        return False

    @property
    def clustered(self) -> bool:
        """Whether the label comes first, and decides the mean of the input."""
        return False

    @property
    def input_deviation(self) -> Array | float:
        """The standard deviation of each input. The field u is that of inputs in this unit."""
        return 1.0

    @property
    def weight_kind(self) -> str | None:
        """The teacher's own weights, "spherical" or "ising", or None if they are of the student's kind."""
        return None

    def located(self) -> "AbstractTeacher":
        """The same teacher, with what it stores about its own shape found anew from its present numbers."""
        return self

    def unselected(self) -> "AbstractTeacher":
        """The teacher of fresh inputs, on which both errors are measured."""
        return self

    def sample_fields(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        """The fields u of training inputs."""
        return jax.random.normal(key, shape)

    def sign_student_error(self, cosine: Array, sine: Array) -> Array | None:
        """The chance that a student at this angle misses a fresh label, or None to have it integrated."""
        return None

    def evidence(self, mean: Array, variance: Array) -> Array:
        """ln Z*(+; m, v), up to a constant. The Bayes rule needs it far into the tail."""
        return jnp.log(jnp.maximum(self.likelihood(1, mean, variance), 1e-100))

    def tail_evidence(self, mean: Array, variance: Array) -> tuple[Array, ArrayLike]:
        """`evidence` for labels so unlikely that no average notices them, and where it can be trusted there."""
        return self.evidence(mean, variance), self.likelihood(1, mean, variance) > 1e-90

    def evidence_guard(self) -> Array | float:
        """0, with the slope NaN in any number that `evidence` is not differentiated in, such as a noise of 0.

        The Bayes error is stationary in the evidence that the student assumes. Other results add this to theirs.
        """
        return 0.0

    def evidence_steps(self, variance: Array) -> list[Step]:
        """The steps of `evidence`."""
        return self.steps(variance)

    def aligned(self, mean: Array, variance: Array) -> Array:
        """Σ_y Z*(y; y m, v). Students see only the stability Δ = y λ, so this sum is all that theory needs."""
        positive = self.likelihood(1, mean, variance)
        return 2 * positive if self.symmetric else positive + self.likelihood(-1, -mean, variance)

    def aligned_features(self, variance: Array) -> Features:
        """The features of `aligned`."""
        steps = self.steps(variance)
        return Features(steps if self.symmetric else [*steps, *(Step(-jnp.asarray(at), width) for at, width in steps)])

    def examples(self, label: Array, cosine: Array, sine: Array) -> Examples:
        """One term of `aligned`, for a label that may be traced. An intercept moves the two terms apart."""
        side = 1.0 if self.symmetric else label

        def weight(t: Array, shift: Array | float) -> Array:
            plus = self.likelihood(1, mean := cosine * t + shift, sine**2)
            return plus if self.symmetric else jnp.where(label > 0, plus, self.likelihood(-1, -mean, sine**2))

        return Examples(0.0, weight, Features(self.steps(sine**2)).scaled(side * cosine))

    def label_shares(self, mean: float = 0.0) -> Array:
        """The shares of the labels +1 and −1, among fields of variance 1 whose y u has this mean."""
        return jnp.concatenate([self.likelihood(y, jnp.full(1, y * mean), jnp.float64(1.0)) for y in (1, -1)])

    def boundary(self) -> Array:
        """The field above which the likelier label is +1, if that changes only once."""
        plus, minus = self.unselected().noiseless().label_shares() + 1e-17
        return jnp.where(plus < minus, -1.0, 1.0) * ndtri(jnp.where(plus < minus, plus, minus))


class Mirrored(AbstractTeacher):
    """A teacher's labels, as a function of the field of side · T, where `side` is ±1."""

    teacher: AbstractTeacher
    side: ArrayLike = -1.0

    def likelihood(self, label: int, mean: Array, variance: Array) -> Array:
        return self.teacher.likelihood(label, mean * self.side, variance)

    def steps(self, variance: Array) -> list[Step]:
        return [Step(jnp.multiply(self.side, centre), width) for centre, width in self.teacher.steps(variance)]

    def noiseless(self) -> AbstractTeacher:
        return Mirrored(self.teacher.noiseless(), self.side)

    def unselected(self) -> AbstractTeacher:
        return Mirrored(self.teacher.unselected(), self.side)

    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        return self.teacher.sample(key, field * self.side)

    @property
    def symmetric(self) -> bool:
        return self.teacher.symmetric


class Obscured(AbstractTeacher):
    """A teacher's labels, as a function of the part of its field that the student's features can explain."""

    teacher: AbstractTeacher
    hidden: Array

    def likelihood(self, label: int, mean: Array, variance: Array) -> Array:
        seen = 1 - self.hidden
        return self.teacher.likelihood(label, mean * jnp.sqrt(seen), variance * seen + self.hidden)

    def steps(self, variance: Array) -> list[Step]:
        seen = 1 - self.hidden
        return list(Features(self.teacher.steps(variance * seen + self.hidden)).scaled(jnp.sqrt(seen)).steps)

    def examples(self, label: Array, cosine: Array, sine: Array) -> Examples:
        seen = jnp.sqrt(1 - self.hidden)
        own = self.teacher.examples(label, cosine * seen, jnp.sqrt((sine * seen) ** 2 + self.hidden))
        return own._replace(weight=lambda t, shift: own.weight(t, shift * seen))

    @property
    def clustered(self) -> bool:
        return self.teacher.clustered

    def noiseless(self) -> AbstractTeacher:
        return Obscured(self.teacher.noiseless(), self.hidden)

    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        noise_key, label_key = jax.random.split(key)
        unseen = jnp.sqrt(self.hidden) * jax.random.normal(noise_key, field.shape)
        return self.teacher.sample(label_key, field * jnp.sqrt(1 - self.hidden) + unseen)

    @property
    def symmetric(self) -> bool:
        return self.teacher.symmetric


class LinearTeacher(AbstractTeacher):
    """Real labels y = u + noise. Errors are mean squares, and a potential is a cost of the residual y − λ.

    Attributes:
        output_noise: The standard deviation of Gaussian noise on every label.
        outlier_share: The probability that a label is an outlier.
        outlier_noise: The standard deviation of the further Gaussian noise on an outlier.
    """

    output_noise: Array | None = number("output_noise")
    outlier_share: Array | None = number("outlier_share")
    outlier_noise: Array | None = number("outlier_noise")

    def __check_init__(self) -> None:
        if (self.outlier_share is None) != (self.outlier_noise is None):
            raise ValueError("outliers need both outlier_share and outlier_noise")

    @property
    def real_labels(self) -> bool:
        return True

    def label_rule(self) -> tuple[Array, Array]:
        """The quadrature over the labels: the noise is a mixture of Gaussians with these shares and variances."""
        variance = jnp.float64(0.0) if self.output_noise is None else self.output_noise**2
        if self.outlier_share is None or self.outlier_noise is None:
            return jnp.ones(1), variance[None]
        shares = jnp.stack([1 - self.outlier_share, self.outlier_share])
        return shares, jnp.stack([variance, variance + self.outlier_noise**2])

    @property
    def noise_variance(self) -> Array:
        """E (y − u)²."""
        return jnp.dot(*self.label_rule())

    @property
    def monotone(self) -> bool:
        return True

    def likelihood(self, label: ArrayLike, mean: Array, variance: Array) -> Array:
        """The density of a real label."""
        shares, variances = self.label_rule()
        widths = jnp.sqrt(variance + variances)
        return jnp.sum(shares * normal_density((label - mean)[..., None] / widths) / widths, axis=-1)

    def steps(self, variance: Array) -> list[Step]:
        return []

    def noiseless(self) -> "LinearTeacher":
        return LinearTeacher()

    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        which_key, noise_key = jax.random.split(key)
        shares, variances = self.label_rule()
        which = jax.random.choice(which_key, shares.size, field.shape, p=shares)
        return field + jnp.sqrt(variances[which]) * jax.random.normal(noise_key, field.shape)
