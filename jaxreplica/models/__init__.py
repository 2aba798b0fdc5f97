"""What is learnt and how: teachers, weight spaces, rules and presets."""

from jaxreplica.models.clusters import Clusters
from jaxreplica.models.custom_teacher import Teacher
from jaxreplica.models.free_weights import FreeWeights, Prior
from jaxreplica.models.model import Model
from jaxreplica.models.online import Modulation
from jaxreplica.models.parameters import PARAMETERS
from jaxreplica.models.potentials import Potential
from jaxreplica.models.presets import PRESETS, preset
from jaxreplica.models.pruning import Pruning
from jaxreplica.models.real_teachers import RealTeacher
from jaxreplica.models.rules import AbstractRule
from jaxreplica.models.sign_teacher import SignTeacher
from jaxreplica.models.spectra import Spectrum
from jaxreplica.models.symmetry import RSB
from jaxreplica.models.teachers import AbstractTeacher, LinearTeacher
from jaxreplica.models.weights import AbstractWeights, Ising, Spherical

__all__ = [
    "PARAMETERS",
    "PRESETS",
    "RSB",
    "AbstractRule",
    "AbstractTeacher",
    "AbstractWeights",
    "Clusters",
    "FreeWeights",
    "Ising",
    "LinearTeacher",
    "Model",
    "Modulation",
    "Potential",
    "Prior",
    "Pruning",
    "RealTeacher",
    "SignTeacher",
    "Spectrum",
    "Spherical",
    "Teacher",
    "preset",
]
