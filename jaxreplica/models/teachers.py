"""Teachers: how labels arise from the teacher's field u."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxreplica.models.parameters import number
from jaxreplica.numerics import Features, Step, log_ndtr, ndtr
from jaxreplica.numerics.quadrature import knee
from jaxreplica.numerics.special import log_step


class AbstractTeacher(eqx.Module):
    """A source of labels ±1. Subclass it for a teacher of your own: it works with every rule."""

    @abc.abstractmethod
    def likelihood(self, label: int, mean: Array, variance: Array) -> Array:
        """Z*(y; m, v) = ∫Dz P(y | m + √v z), elementwise in the mean."""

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

    def sign_student_error(self, cosine: Array, sine: Array) -> Array | None:
        """The chance that a student at this angle misses a fresh label, or None to have it integrated."""
        return None

    def evidence(self, mean: Array, variance: Array) -> Array:
        """ln Z*(+; m, v), up to a constant. The Bayes rule needs it far into the tail."""
        return jnp.log(jnp.maximum(self.likelihood(1, mean, variance), 1e-100))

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


class SignTeacher(AbstractTeacher):
    """The perceptron y = sign(u), with noise (lecture 4).

    Attributes:
        label_noise: The probability η that a label is flipped.
        input_noise: The standard deviation of Gaussian noise on each input, which only the teacher sees.
        weight_noise: The standard deviation of Gaussian noise on each weight, drawn anew for each example.
    """

    label_noise: Array | None = number("label_noise")
    input_noise: Array | None = number("input_noise")
    weight_noise: Array | None = number("weight_noise")

    @property
    def flip(self) -> Array | float:
        """η."""
        return 0.0 if self.label_noise is None else self.label_noise

    @property
    def field_variance(self) -> Array | float:
        """σ² = (1 + σ_in²)(1 + σ_w²) − 1."""
        inputs, weights = (0.0 if noise is None else noise**2 for noise in (self.input_noise, self.weight_noise))
        return inputs + weights + inputs * weights

    @property
    def symmetric(self) -> bool:
        return True

    def likelihood(self, label: int, mean: Array, variance: Array) -> Array:
        """η + (1 − 2η) N(y m/√(v + σ²))."""
        return self.flip + (1 - 2 * self.flip) * ndtr(mean * (label / jnp.sqrt(variance + self.field_variance)))

    def steps(self, variance: Array) -> list[Step]:
        return [Step(0.0, jnp.sqrt(variance + self.field_variance))]

    @property
    def _log_odds(self) -> Array:
        """ln(η/(1 − η)), kept off −∞ and 0. A student who believes in η = ½ − 1e-6 is Hebb's, which is the limit."""
        flip = jnp.where(self.flip > 0.5 - 1e-6, 0.5 - 1e-6, self.flip + 1e-100)
        return jnp.log(flip / (1 - flip))

    def evidence(self, mean: Array, variance: Array) -> Array:
        field = mean * (1 / jnp.sqrt(variance + self.field_variance))
        return log_ndtr(field) if self.label_noise is None else log_step(field, self._log_odds)

    def evidence_steps(self, variance: Array) -> list[Step]:
        (step,) = self.steps(variance)
        return [step] if self.label_noise is None else [step, knee(step, self._log_odds)]

    def noiseless(self) -> "SignTeacher":
        return SignTeacher()

    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        noise_key, flip_key = jax.random.split(key)
        noisy = field + jnp.sqrt(self.field_variance) * jax.random.normal(noise_key, field.shape)
        return jnp.where((noisy >= 0) != (jax.random.uniform(flip_key, field.shape) < self.flip), 1.0, -1.0)

    def sign_student_error(self, cosine: Array, sine: Array) -> Array:
        """η + (1 − 2η) arccos(γR)/π, with γ = 1/√(1 + σ²)."""
        return self.flip + (1 - 2 * self.flip) * jnp.arctan2(jnp.sqrt(sine**2 + self.field_variance), cosine) / jnp.pi
