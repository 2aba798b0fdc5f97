"""Learning curves predicted from a data set."""

from jaxreplica.real_data.learning_curves import from_data

__all__ = ["from_data"]
