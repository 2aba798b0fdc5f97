"""Named ways to build a model."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxreplica.models.counting import ErrorCounting
from jaxreplica.models.losses import Hebb, Hinge, Logistic, Square, SquaredHinge
from jaxreplica.models.model import Model
from jaxreplica.models.parameters import PARAMETERS, unknown_name
from jaxreplica.models.queries import CommitteeQueries, HebbQueries
from jaxreplica.models.rules import AbstractRule, Adaline, Annealed, Bayes, MaxStability, Optimal
from jaxreplica.models.sign_teacher import SignTeacher
from jaxreplica.models.wedge import WedgeCounting
from jaxreplica.models.weights import Ising, Spherical

_TEACHER = (
    "label_noise",
    "input_noise",
    "weight_noise",
    "teacher_threshold",
    "teacher_wedge",
    "selection_threshold",
    "teacher_weights",
)
_HEATED = ("temperature", "weights")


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


def _counting(**parameters: Any) -> AbstractRule:
    if "wedge" in parameters and "margin" in parameters:
        raise ValueError("a student with a wedge has no margin: give wedge or margin, not both")
    return (WedgeCounting if "wedge" in parameters else ErrorCounting)(**parameters)


PRESETS = {
    "gibbs": Preset("a random student, weighted by its number of errors", _counting, (*_HEATED, "margin", "wedge")),
    "annealed": Preset("Gibbs learning in the annealed approximation", Annealed, (*_HEATED, "wedge")),
    "bayes": Preset("the posterior's centre of mass, which no rule can beat", Bayes),
    "hebb": Preset("the sum of the examples, V = −Δ", Hebb, _HEATED),
    "adaline": Preset("least squares; the pseudo-inverse below α = 1", Adaline),
    "max-stability": Preset("the student with the greatest least stability", MaxStability),
    "perceptron": Preset("the hinge loss, V = (κ − Δ)₊", Hinge, (*_HEATED, "margin")),
    "adatron": Preset("the squared hinge loss, V = ½(κ − Δ)₊²", SquaredHinge, (*_HEATED, "margin")),
    "square": Preset("the square loss, V = ½(κ − Δ)²", Square, (*_HEATED, "margin")),
    "logistic": Preset("the logistic loss, V = ln(1 + exp(−Δ))", Logistic, _HEATED),
    "optimal": Preset("the minimum of the best potential for each α", Optimal),
    "hebb-queries": Preset("Hebb's rule on questions at the student's own boundary", HebbQueries),
    "committee-queries": Preset("Gibbs learning on inputs that two students dispute", CommitteeQueries, (), ()),
}


def preset(name: str, /, **parameters: Any) -> Model:
    """Build a model by name. `jaxreplica models` lists the names and their parameters.

    Args:
        name: Such as "gibbs".
        **parameters: Numbers, which may be tracers. A noise that is left out is absent, and the temperature is 0.

    Raises:
        ValueError: For an unknown name, a parameter that the preset would ignore, or a value out of range.
    """
    if not isinstance(name, str) or name not in PRESETS:
        raise unknown_name("preset", name, PRESETS)
    chosen = PRESETS[name]
    for key in parameters:
        if key not in PARAMETERS:
            raise unknown_name("parameter", key, chosen.parameters)
        if key not in chosen.parameters and not (
            key == "weights" and isinstance(parameters[key], str) and parameters[key] == "spherical"
        ):
            raise ValueError(f"{name} has no use or no theory for {key}: it takes {', '.join(chosen.parameters)}")

    def given(names: tuple[str, ...]) -> dict[str, Any]:
        return {key: parameters[key] for key in names if parameters.get(key) is not None}

    student, teacher = given(chosen.rule_parameters), given(_TEACHER)
    kind = PARAMETERS["weights"].one_word(student.pop("weights", "spherical"))
    rule = chosen.rule(**student)
    if "wedge" in student:
        teacher.setdefault("teacher_wedge", student["wedge"])
    return Model(teacher=SignTeacher(**teacher), weights=Ising() if kind == "ising" else Spherical(), rule=rule)
