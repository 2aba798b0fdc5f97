"""A model: a teacher, a space of weights and a rule."""

import equinox as eqx

from jaxreplica.models.free_weights import FreeWeights
from jaxreplica.models.linear_teacher import LinearTeacher
from jaxreplica.models.outputs import wedge_of
from jaxreplica.models.potentials import Potential
from jaxreplica.models.regression import AbstractResidualLoss
from jaxreplica.models.rules import AbstractRule, Bayes
from jaxreplica.models.sign_teacher import SignTeacher
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeightSpace, Ising, Spherical


class Model(eqx.Module):
    """What is learnt, and how. Every number in it is an array leaf, so it can be traced and differentiated.

    Attributes:
        teacher: The source of labels; by default a perceptron without noise.
        weights: The student's weight space; by default the sphere.
        rule: How the student is chosen.
    """

    teacher: AbstractTeacher = eqx.field(default_factory=SignTeacher, kw_only=True)
    weights: AbstractWeightSpace = eqx.field(default_factory=Spherical, kw_only=True)
    rule: AbstractRule = eqx.field(kw_only=True)

    def __check_init__(self) -> None:
        for name, base, wanted in (
            ("teacher", AbstractTeacher, "an AbstractTeacher, such as SignTeacher(label_noise=0.1)"),
            ("weights", AbstractWeightSpace, "Spherical(), Ising(), FreeWeights(...) or an AbstractWeights"),
            ("rule", AbstractRule, "a Potential(function), or the rule of a preset"),
        ):
            if not isinstance(part := getattr(self, name), base):
                raise TypeError(f"{name} must be {wanted}, got {part!r:.60}")
        real, free = isinstance(self.teacher, LinearTeacher), isinstance(self.weights, FreeWeights)
        if real and not (free and isinstance(self.rule, AbstractResidualLoss | Potential | Bayes)):
            raise ValueError(
                "real labels need FreeWeights, and a cost of the residual: a Potential, or the rule of least-squares, "
                "least-absolute, huber or bayes-regression"
            )
        if free and self.teacher.weight_kind is not None:
            raise ValueError("with free weights a Prior describes the teacher's: leave out teacher_weights")
        self.rule.check(self.teacher, self.weights)

    @property
    def teacher_space(self) -> AbstractWeightSpace:
        """The space that the teacher's weights are drawn from."""
        kind = self.teacher.weight_kind
        return self.weights if kind is None else Ising() if kind == "ising" else Spherical()


def located(model: Model) -> Model:
    """The model, with its teacher's kinks where its present numbers put them, and moving with those."""
    teacher = model.teacher.located()
    return model if teacher is model.teacher else eqx.tree_at(lambda own: own.teacher, model, teacher)


def has_winding_labels(model: Model) -> bool:
    """Whether the teacher's or the student's output may fall as its field grows."""
    return not model.teacher.monotone or wedge_of(model.rule) is not None


def has_basins(model: Model) -> bool:
    """Whether the energy can have more than one basin in R."""
    return has_winding_labels(model) or model.rule.has_basins
