"""What is learnt and how: teachers, weight spaces, rules and presets."""

from jaxreplica.models.model import Model
from jaxreplica.models.parameters import PARAMETERS
from jaxreplica.models.potentials import Potential
from jaxreplica.models.presets import PRESETS, preset
from jaxreplica.models.sign_teacher import SignTeacher
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeights, Ising, Spherical

__all__ = [
    "PARAMETERS",
    "PRESETS",
    "AbstractTeacher",
    "AbstractWeights",
    "Ising",
    "Model",
    "Potential",
    "SignTeacher",
    "Spherical",
    "preset",
]
