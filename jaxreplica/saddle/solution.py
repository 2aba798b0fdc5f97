"""The result of a solve."""

import collections
import dataclasses
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxreplica.numerics.elementwise import is_traced
from jaxreplica.numerics.status import Status


class Observables(NamedTuple):
    """What a theory says of a state: the physical fields of a `Solution`, each given by its name.

    One that is left out is NaN, but for the two norms, which are 1, and `rsb_steps`, which is 0. Every theory must
    give `generalization_error`.
    """

    generalization_error: ArrayLike = math.nan
    prediction_error: ArrayLike = math.nan
    training_error: ArrayLike = math.nan
    teacher_overlap: ArrayLike = math.nan
    self_overlap: ArrayLike = math.nan
    norm: ArrayLike = 1.0
    susceptibility: ArrayLike = math.nan
    achieved_margin: ArrayLike = math.nan
    free_entropy: ArrayLike = math.nan
    energy: ArrayLike = math.nan
    entropy: ArrayLike = math.nan
    information_gain: ArrayLike = math.nan
    replicon: ArrayLike = math.nan
    mean_squared_error: ArrayLike = math.nan
    training_loss: ArrayLike = math.nan
    test_loss: ArrayLike = math.nan
    field_norm: ArrayLike = 1.0
    rsb_steps: ArrayLike = 0.0


class Solution(eqx.Module):
    """The typical student at large N. Each field has the shape of α.

    A field that the regime does not define is NaN, and so is every observable of a point that has not converged.
    For real labels the three errors are mean squares: of u − λ, and of y − λ on fresh and on training examples.

    Attributes:
        generalization_error: The chance of differing from the noise-free teacher on a fresh input.
        prediction_error: The chance of differing from a fresh noisy label.
        training_error: The share of training labels that the student gets wrong (Δ < 0, strictly).
        teacher_overlap: The cosine R of student and teacher.
        self_overlap: The overlap q of two students trained on the same examples.
        norm: √(J²/N).
        susceptibility: x = β(1 − q).
        achieved_margin: κ, where the rule finds it.
        free_entropy: φ = ln Z/N. The sphere has volume 1.
        energy: ⟨E⟩/N.
        entropy: φ + βe.
        information_gain: −∂φ/∂α, in nats.
        replicon: 1 − α γ_E γ_S. Replica symmetry is stable where it is positive.
        mean_squared_error: E (u − λ)², for a student with a free norm.
        training_loss: The mean cost V of a training example, without the penalty.
        test_loss: The mean cost V of a fresh example with a noisy label.
        field_norm: √(E λ²), the size of the student's field. It differs from `norm` only for correlated inputs.
        rsb_steps: The steps of replica symmetry breaking: 0 for a symmetric result, and infinity for their limit.
        stable: Whether the point converged and replica symmetry holds.
        converged: Whether the status is `Status.CONVERGED`.
        status: A `Status`, as an integer.
        residual: The norm of the saddle-point equations before the last Newton step.
        iterations: How often the equations were evaluated.
        order_parameters: Those that only some theories have, by name. The names and shapes follow the model's
            structure, never its values, and a sweep makes each a variable.
    """

    _: dataclasses.KW_ONLY
    generalization_error: Float[Array, "*alpha"]
    prediction_error: Float[Array, "*alpha"]
    training_error: Float[Array, "*alpha"]
    teacher_overlap: Float[Array, "*alpha"]
    self_overlap: Float[Array, "*alpha"]
    norm: Float[Array, "*alpha"]
    susceptibility: Float[Array, "*alpha"]
    achieved_margin: Float[Array, "*alpha"]
    free_entropy: Float[Array, "*alpha"]
    energy: Float[Array, "*alpha"]
    entropy: Float[Array, "*alpha"]
    information_gain: Float[Array, "*alpha"]
    replicon: Float[Array, "*alpha"]
    mean_squared_error: Float[Array, "*alpha"]
    training_loss: Float[Array, "*alpha"]
    test_loss: Float[Array, "*alpha"]
    field_norm: Float[Array, "*alpha"]
    rsb_steps: Float[Array, "*alpha"]
    stable: Bool[Array, "*alpha"]
    converged: Bool[Array, "*alpha"]
    status: Int[Array, "*alpha"]
    residual: Float[Array, "*alpha"]
    iterations: Int[Array, "*alpha"]
    order_parameters: dict[str, Array] = eqx.field(default_factory=dict)

    def __repr__(self) -> str:
        """A line for each field that this model defines, under one that says how far to trust them."""
        arrays = all(map(eqx.is_array, jax.tree.leaves(self, is_leaf=lambda leaf: leaf is None)))
        if is_traced(self) or not arrays or self.status.dtype != np.int32:  # such as a tree of shapes or of slopes
            return super().__repr__()
        fields = {name: getattr(self, name) for name in Observables._fields} | self.order_parameters
        if not np.any(self.rsb_steps > 0):
            fields = {name: value for name, value in fields.items() if name not in _OF_BREAKING}
        fields = {name: np.asarray(value) for name, value in fields.items() if not np.isnan(value).all()}
        width = max(map(len, fields), default=0)
        style: Any = {"formatter": {"float_kind": "{:.6g}".format}, "threshold": 12, "prefix": " " * (width + 4)}
        rows = [f"  {name:{width}}  {np.array2string(value, **style)}" for name, value in fields.items()]
        return "\n".join([f"Solution: {self._verdict()}", *rows])

    def _verdict(self) -> str:
        status, stable, steps, replicon = map(np.ravel, (self.status, self.stable, self.rsb_steps, self.replicon))
        symmetry = np.select([steps > 0, ~stable, np.isnan(replicon)], _SYMMETRIES, ", replica symmetry holds")
        counts = collections.Counter(zip(status.tolist(), np.where(status, "", symmetry).tolist(), strict=True))
        words = [
            (f"{count:,} " if status.size > 1 else "") + Status(code).label + note
            for (code, note), count in sorted(counts.items())
        ]
        return "\n".join(["; ".join(words), *(Status(code).advice for code in np.unique(status[status > 0]))])

    @property
    def own_dims(self) -> dict[str, tuple[str, ...]]:
        """What a dataset calls the axes of the order parameters of broken symmetry."""
        return OWN_DIMS


OWN_DIMS = {"overlaps": ("level",), "breakpoints": ("step",)}
_OF_BREAKING = ("rsb_steps", "top_replicon", *OWN_DIMS)
_SYMMETRIES = (", with broken replica symmetry", ", as a symmetric approximation to broken replica symmetry", "")


_DIAGNOSTICS = {"stable": bool, "converged": bool, "status": np.int32, "residual": float, "iterations": np.int32}
FIELD_TYPES = {
    name: np.dtype(kind) for name, kind in (dict.fromkeys(Observables._fields, float) | _DIAGNOSTICS).items()
}
"""The name and type of each field that every model has, in order."""


def is_symmetry_broken(fields: Observables, *, discrete: bool) -> ArrayLike:
    """Whether replica symmetry fails: the replicon is not positive, or `discrete` students number fewer than one.

    A theory without replicas has no replicon, and makes no such claim.
    """
    replicon, entropy = fields.replicon, fields.entropy
    return (replicon <= 0) | (discrete & (entropy < -1e-9) & (replicon > 0))  # pyright: ignore[reportOperatorIssue]
