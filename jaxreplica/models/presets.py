"""Named ways to build a model."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxreplica.models.clusters import Clusters
from jaxreplica.models.counting import ErrorCounting, WedgeCounting
from jaxreplica.models.free_weights import FreeWeights, Prior
from jaxreplica.models.losses import (
    AbsoluteResidual,
    Hebb,
    Hinge,
    HuberResidual,
    Logistic,
    Square,
    SquaredHinge,
    SquaredResidual,
)
from jaxreplica.models.machines import machine_rule
from jaxreplica.models.model import Model
from jaxreplica.models.online import OnlineAdaTron, OnlineHebb, OnlineOptimal, OnlinePerceptron, SoftCommittee
from jaxreplica.models.parameters import PARAMETERS, as_word
from jaxreplica.models.pruning import Pruning
from jaxreplica.models.real_teachers import PhaseRetrieval
from jaxreplica.models.rules import (
    AbstractRule,
    Adaline,
    Annealed,
    Bayes,
    CommitteeQueries,
    HebbQueries,
    MaxStability,
    Optimal,
)
from jaxreplica.models.sign_teacher import SignTeacher
from jaxreplica.models.symmetry import RSB
from jaxreplica.models.teachers import AbstractTeacher, LinearTeacher
from jaxreplica.models.weights import AbstractWeightSpace, Ising, Spherical
from jaxreplica.numerics.arguments import unknown_name

_TEACHER = (
    "label_noise",
    "input_noise",
    "weight_noise",
    "teacher_gain",
    "teacher_threshold",
    "teacher_wedge",
    "selection_threshold",
    "teacher_weights",
)
_LINEAR = ("output_noise", "outlier_share", "outlier_noise")
_HEATED = ("temperature", "weights")
_GLASSY = (*_HEATED, "rsb")
_FREE = ("ridge", "lasso", "teacher_density")
_CLUSTERS = ("cluster_variance", "class_balance")
_PRUNING = ("kept_fraction", "probe_angle")
_BY_LABEL = ("intercept", *_CLUSTERS)
_LOSS = (*_GLASSY, *_FREE, *_BY_LABEL)
_FIT = (*_FREE, "intercept")
_MACHINE = ("machine", "hidden_units")
_ONLINE = ("learning_rate", "initial_overlap", "initial_norm")
_SOFT = ("learning_rate", "hidden_units", "teacher_units", "initial_teacher_overlaps", "initial_self_overlaps")


@dataclasses.dataclass(frozen=True)
class Preset:
    """A rule, and the parameters that it takes beside the teacher's."""

    summary: str
    rule: Callable[..., AbstractRule]
    rule_parameters: tuple[str, ...] = ()
    teacher_parameters: tuple[str, ...] = _TEACHER

    @property
    def parameters(self) -> tuple[str, ...]:
        """Every parameter that the preset takes."""
        return (*self.rule_parameters, *self.teacher_parameters)

    @property
    def real_labels(self) -> bool:
        """Whether its teacher is linear."""
        return self.teacher_parameters == _LINEAR


def _counting(**parameters: Any) -> AbstractRule:
    if "wedge" in parameters and "margin" in parameters:
        raise ValueError("a student with a wedge has no margin: give wedge or margin, not both")
    return (WedgeCounting if "wedge" in parameters else ErrorCounting)(**parameters)


PRESETS = {
    "gibbs": Preset(
        "a random student, weighted by its number of errors", _counting, (*_GLASSY, "margin", "wedge", *_MACHINE)
    ),
    "annealed": Preset("Gibbs learning in the annealed approximation", Annealed, (*_HEATED, "wedge")),
    "bayes": Preset(
        "the posterior's centre of mass, which no rule can beat",
        Bayes,
        ("teacher_density", *_BY_LABEL, "teacher_output", *_MACHINE),
    ),
    "hebb": Preset("the sum of the examples, V = −Δ", Hebb, (*_GLASSY, *_FREE, *_CLUSTERS)),
    "adaline": Preset("least squares; the pseudo-inverse below α = 1", Adaline),
    "max-stability": Preset("the student with the greatest least stability", MaxStability, (*_BY_LABEL, *_PRUNING)),
    "perceptron": Preset("the hinge loss, V = (κ − Δ)₊", Hinge, (*_LOSS, "margin")),
    "adatron": Preset("the squared hinge loss, V = ½(κ − Δ)₊²", SquaredHinge, (*_LOSS, "margin")),
    "square": Preset("the square loss, V = ½(κ − Δ)²", Square, (*_LOSS, "margin")),
    "logistic": Preset("the logistic loss, V = ln(1 + exp(−Δ))", Logistic, _LOSS),
    "optimal": Preset("the minimum of the best potential for each α", Optimal),
    "hebb-queries": Preset("Hebb's rule on questions at the student's own boundary", HebbQueries),
    "committee-queries": Preset("Gibbs learning on inputs that two students dispute", CommitteeQueries, (), ()),
    "least-squares": Preset(
        "real labels, V = ½(y − λ)²: ridge regression, or the lasso", SquaredResidual, _FIT, _LINEAR
    ),
    "least-absolute": Preset("real labels, V = |y − λ|", AbsoluteResidual, _FIT, _LINEAR),
    "huber": Preset("real labels, with the Huber loss", HuberResidual, (*_FIT, "huber_width"), _LINEAR),
    "bayes-regression": Preset(
        "real labels: the posterior's mean", Bayes, ("teacher_density", "intercept", "teacher_output"), _LINEAR
    ),
    "online-hebb": Preset("one step on each example, F = y", OnlineHebb, _ONLINE),
    "online-perceptron": Preset("one step on each mistake, F = y", OnlinePerceptron, _ONLINE),
    "online-adatron": Preset("one step on each mistake, F = −λ", OnlineAdaTron, _ONLINE),
    "online-optimal": Preset("the step on each example that lowers the error most", OnlineOptimal, _ONLINE),
    "online-soft-committee": Preset("stochastic gradient descent with hidden erf units", SoftCommittee, _SOFT, _LINEAR),
}


def _weights(student: dict[str, Any], parts: dict[str, Any], *, real: bool, informed: bool) -> AbstractWeightSpace:
    """The weight space, from the keywords that describe it. They are taken out of `student`."""
    kind = PARAMETERS["weights"].one_word(student.pop("weights")) if "weights" in student else None
    free = {key: student.pop(key) for key in ("ridge", "lasso") if key in student}
    if "teacher_density" in student:
        if "prior" in parts:
            raise ValueError("teacher_density stands for a prior: give one or the other")
        parts = parts | {"prior": Prior.sparse(student.pop("teacher_density"))}
    if parts and not (free or real or informed):
        raise ValueError("teacher_density, prior and inputs have a theory only with a free norm: give ridge or lasso")
    if not (free or parts or real):
        return Ising() if kind == "ising" else Spherical()
    if kind == "ising":
        raise ValueError("Ising weights have a fixed norm, so a ridge or lasso has no use: leave out one or the other")
    return FreeWeights(**free, **parts)


def _as_prior(teacher_weights: Any, has_prior: bool) -> dict[str, Prior]:
    """What a teacher's kind of weights means to a student who is not held on the sphere."""
    if has_prior:
        raise ValueError(
            "teacher_weights stands for a prior here: leave it out, or leave out prior and teacher_density"
        )
    ising = PARAMETERS["teacher_weights"].one_word(teacher_weights) == "ising"
    return {"prior": Prior(means=[-1.0, 1.0], variances=0.0)} if ising else {}


def _teacher(teacher: dict[str, Any], instead: dict[str, Any], *, real: bool) -> AbstractTeacher:
    """The usual teacher, or what stands `instead` of it: clusters, or phase retrieval."""
    if not instead:
        return (LinearTeacher if real else SignTeacher)(**teacher)
    first, *others = (*instead, *teacher)
    if others := [name for name in others if not {first, name} <= set(_CLUSTERS)]:
        raise ValueError(f"{first} has no theory with {others[0]}: leave out {others[0]}")
    if first in _CLUSTERS:
        return Clusters(**instead)
    PARAMETERS[first].one_word(instead[first])
    return PhaseRetrieval()


def preset(name: str, /, **parameters: Any) -> Model:
    """Build a model by name. `jaxreplica models` lists the names and their parameters.

    Args:
        name: Such as "gibbs".
        **parameters: Numbers, which may be tracers. A noise that is left out is absent, and the temperature is 0.
            A loss is minimised on the sphere J² = N, unless `ridge` or `lasso` frees the norm or the labels are
            real. Then `prior` may be a `Prior`, and `inputs` a `Spectrum`. `rsb` gives the steps of an `RSB` ansatz.

    Raises:
        ValueError: For an unknown name, a parameter that the preset would ignore, or a value out of range.
    """
    if not isinstance(name, str) or name not in PRESETS:
        raise unknown_name("preset", name, PRESETS)
    chosen = PRESETS[name]
    parts = {key: part for key in ("prior", "inputs") if (part := parameters.pop(key, None)) is not None}
    if parts and "teacher_density" not in chosen.parameters:
        raise ValueError(f"{name} has no use or no theory for {next(iter(parts))}")
    if isinstance(wish := as_word(parameters.get("intercept")), str) and wish == "false":
        del parameters["intercept"]
    if parameters.get("ridge") is not None and chosen.rule in (_counting, Annealed):
        raise ValueError(f"{name} counts errors, so with a ridge its minimum is J = 0: use a loss such as perceptron")
    for key in parameters:
        if key not in PARAMETERS:
            raise unknown_name("parameter", key, chosen.parameters)
        if key not in chosen.parameters and not (
            key == "weights" and isinstance(parameters[key], str) and parameters[key] == "spherical"
        ):
            raise ValueError(f"{name} has no use or no theory for {key}: it takes {', '.join(chosen.parameters)}")

    def given(names: tuple[str, ...]) -> dict[str, Any]:
        return {key: parameters[key] for key in names if parameters.get(key) is not None}

    student, teacher = given(chosen.rule_parameters), given(chosen.teacher_parameters)
    real = chosen.real_labels
    informed = chosen.rule is Bayes
    if "teacher_weights" in teacher and (informed or student.keys() & {"ridge", "lasso"}):
        parts |= _as_prior(teacher.pop("teacher_weights"), "prior" in parts or "teacher_density" in student)
    weights = _weights(student, parts, real=real, informed=informed)
    ansatz = RSB(student.pop("rsb")) if "rsb" in student else None
    intercept = "intercept" in student and bool(PARAMETERS["intercept"].one_word(as_word(student.pop("intercept"))))
    instead, pruning = (
        {key: student.pop(key) for key in keys if key in student} for keys in ((*_CLUSTERS, "teacher_output"), _PRUNING)
    )
    machine = machine_rule(student, bayes=informed) if "machine" in chosen.parameters else None
    rule = machine or chosen.rule(**student)
    if "wedge" in student:
        teacher.setdefault("teacher_wedge", student["wedge"])
    source, pruned = _teacher(teacher, instead, real=real), Pruning(**pruning) if pruning else None
    return Model(teacher=source, weights=weights, rule=rule, ansatz=ansatz, intercept=intercept, pruning=pruned)
