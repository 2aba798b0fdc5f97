"""The parameters of models: one name and one range each, for Python, the command line and files."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica.models.symmetry import MOST_STEPS
from jaxreplica.numerics.arguments import require_double_precision
from jaxreplica.numerics.elementwise import is_traced


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A finite number in [low, high], or one of some words."""

    name: str
    description: str
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()

    @property
    def range_text(self) -> str:
        """The allowed values, for messages."""
        if len(self.choices) > 4 and self.choices[-1].isdigit():
            return f"a whole number from {self.choices[0]} to {self.choices[-1]}"
        if len(self.choices) > 4:
            return f"{self.choices[0]} to {self.choices[-2]}, or {self.choices[-1]}"
        if self.choices:
            return " or ".join(self.choices)
        low = f"[{self.low:g}" if math.isfinite(self.low) else "(-inf"
        return low + (f", {self.high:g}]" if math.isfinite(self.high) else ", inf)")

    def holds(self, values: Any) -> Any:
        """Elementwise, whether NumPy or JAX numbers are in range."""
        return (values >= self.low) & (values <= self.high) & (abs(values) < math.inf)

    def check(self, values: Any) -> None:
        """Raise ValueError if a concrete value, or any entry of an array, is not allowed."""
        array = np.asarray(values)
        if self.choices:
            if wrong := [word for word in array.ravel().tolist() if word not in self.choices]:
                raise ValueError(f"{self.name} must be {self.range_text}, got {wrong[0]!r}")
        elif array.dtype.kind not in "iuf":
            raise ValueError(f"{self.name} must be a real number in {self.range_text}, got {values!r:.60}")
        elif not (allowed := self.holds(array)).all():
            raise ValueError(f"{self.name} must be in {self.range_text}, got {array[~allowed].flat[0]}")

    def one_word(self, value: Any) -> str:
        """The value, if it is one of the parameter's words."""
        if not isinstance(value, str):
            raise ValueError(f"{self.name} must be one word, {self.range_text}, got {value!r:.60}")
        self.check(value)
        return str(value)

    def whole(self, value: Any) -> int:
        """For a count, whose words are whole numbers. Files and the command line give it as text."""
        if is_traced(value) or np.ndim(value) or np.asarray(value).dtype.kind not in "iuU":
            raise ValueError(f"{self.name} shapes the model, and must be {self.range_text}, got {value!r:.60}")
        return int(self.one_word(str(value)))

    def convert(self, values: Any) -> Array:
        """The values as 64-bit floats. Concrete ones are checked; `solve` reports traced ones in its status."""
        require_double_precision()
        if not is_traced(values):
            self.check(values)
        return jnp.asarray(values, jnp.float64)


def as_word(value: Any) -> Any:
    """True and False as the words that files and the command line have for them. Anything else stays."""
    is_truth = isinstance(value, bool | np.bool_ | str) and str(value).lower() in TRUTHS
    return str(value).lower() if is_truth else value


TRUTHS = ("false", "true")
_KINDS = ("spherical", "ising")
_MACHINES = ("tree-committee", "tree-parity", "committee")
_UNITS = tuple(map(str, range(1, 33)))
PARAMETERS = {
    parameter.name: parameter
    for parameter in (
        Parameter("alpha", "examples per weight", 0),
        Parameter("temperature", "the student's temperature", 0),
        Parameter("margin", "the stability that the student aims for"),
        Parameter("wedge", "the width of the reversed wedge of both student and teacher", 0),
        Parameter("weights", "the student's weights", choices=_KINDS),
        Parameter("ridge", "the weight of the penalty J²/2; it frees the norm, which is otherwise on the sphere", 0),
        Parameter("lasso", "the weight of the penalty |J|; it frees the norm", 0),
        Parameter("huber_width", "the residual at which the Huber loss turns linear", 1e-12),
        Parameter("label_noise", "the probability that a label is flipped", 0, 0.5),
        Parameter("input_noise", "the standard deviation of the noise on the teacher's inputs", 0),
        Parameter("weight_noise", "the standard deviation of the noise on the teacher's weights", 0),
        Parameter("output_noise", "the standard deviation of the noise on a real label", 0),
        Parameter("outlier_share", "the probability that a real label is an outlier", 0, 1),
        Parameter("outlier_noise", "the standard deviation of the further noise on an outlier", 0),
        Parameter("teacher_gain", "g in the logistic teacher's P(+ | u) = 1/(1 + exp(−g u))", 0),
        Parameter("teacher_density", "the share of the teacher's weights that are not 0", 1e-12, 1),
        Parameter("teacher_threshold", "the field at which the teacher's output changes sign"),
        Parameter("teacher_wedge", "the width of the teacher's reversed wedge", 0),
        Parameter("selection_threshold", "the least size of the teacher's field on a training example", 0, 6),
        Parameter("teacher_weights", "the teacher's weights, by default of the student's kind", choices=_KINDS),
        Parameter("intercept", "whether the student learns an intercept, which is not penalised", choices=TRUTHS),
        Parameter("cluster_variance", "the variance of each input within one of two Gaussian clusters", 1e-12),
        Parameter("class_balance", "the share of the examples that lie in the cluster of the label +1", 1e-6, 1 - 1e-6),
        Parameter("learning_rate", "the factor on each step of online learning", 0),
        Parameter("initial_overlap", "the cosine of student and teacher before the first step", -0.999999, 0.999999),
        Parameter("initial_norm", "the student's norm before the first step", 1e-12),
        Parameter("machine", "a student and a teacher with hidden units", choices=_MACHINES),
        Parameter("hidden_units", "the student's hidden units", choices=_UNITS),
        Parameter("teacher_units", "the teacher's hidden units, by default as many as the student's", choices=_UNITS),
        Parameter("initial_teacher_overlaps", "each unit's first overlap with the teacher's unit of its number"),
        Parameter("initial_self_overlaps", "each unit's first overlap with itself"),
        Parameter("teacher_output", "the real label: absolute is phase retrieval, y = |u|", choices=("absolute",)),
        Parameter(
            "kept_fraction", "the share of a pool of examples that is kept, nearest to a probe's boundary", 1e-4, 1
        ),
        Parameter("probe_angle", "the angle between the probe and the teacher, in radians", 0, math.pi / 2),
        Parameter("rsb", "the steps of replica symmetry breaking", choices=(*map(str, range(MOST_STEPS + 1)), "full")),
    )
}


def number(name: str, default: float | None = None) -> Any:
    """A module's field for the parameter `name`: a checked scalar array, or None where it is absent."""

    def convert(value: Any) -> Array | None:
        value = default if value is None else value
        if value is None:
            return None
        array = PARAMETERS[name].convert(value)
        if array.ndim:
            raise ValueError(f"{name} must be one number, got shape {array.shape}: use sweep or jax.vmap for several")
        return array

    return eqx.field(converter=convert, default=None, kw_only=True, metadata={"parameter": name})


def columns(given: dict[Parameter, Any]) -> list[Array]:
    """Checked lists of numbers, of one length. A single number is repeated."""
    arrays = [jnp.atleast_1d(parameter.convert(values)) for parameter, values in given.items()]
    if any(array.ndim > 1 or not array.size for array in arrays) or len({array.size for array in arrays} - {1}) > 1:
        shapes = ", ".join(f"{parameter.name} {array.shape}" for parameter, array in zip(given, arrays, strict=True))
        raise ValueError(f"these must be numbers, or lists of one length that are not empty: got the shapes {shapes}")
    return list(jnp.broadcast_arrays(*arrays))


def word(name: str) -> Any:
    """A module's static field for the parameter `name`: one of its words, or None where it is absent."""
    return eqx.field(
        converter=lambda value: None if value is None else PARAMETERS[name].one_word(value),
        default=None,
        kw_only=True,
        static=True,
    )


def in_range(part: Any) -> Array:
    """Whether every `number` of a module, and of the modules inside it, is in its range."""
    valid = part.in_range() if hasattr(part, "in_range") else jnp.asarray(True)
    for field in dataclasses.fields(part):
        value = getattr(part, field.name)
        if isinstance(value, eqx.Module):
            valid &= in_range(value)
        elif "parameter" in field.metadata and value is not None:
            if jnp.ndim(value):
                raise ValueError(f"{field.name} has shape {jnp.shape(value)}: use jax.vmap to solve a batch of models")
            valid &= PARAMETERS[field.metadata["parameter"]].holds(value)
    return valid
