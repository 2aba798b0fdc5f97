"""What is learnt and how: teachers, weight spaces, rules and presets."""

from jaxreplica.models.model import Model
from jaxreplica.models.parameters import PARAMETERS
from jaxreplica.models.presets import PRESETS, preset

__all__ = ["PARAMETERS", "PRESETS", "Model", "preset"]
