"""The outcome of a search for a potential."""

import dataclasses

import numpy as np
import xarray as xr

from jaxreplica.models import Model, Potential
from jaxreplica.optimization.potential_files import potential_dataset
from jaxreplica.optimization.provenance import describe, named_parameters
from jaxreplica.results import AbstractStorable
from jaxreplica.solver import Solution


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PotentialResult(AbstractStorable):
    """What `optimize_potential` found. `save` writes it, and `load_potential` reads its potential back.

    Attributes:
        potential: V, callable on stabilities, and a rule for any `Model`. Its `function` is the trained module.
        model: The model with that rule, or the list of them.
        alpha: The α that were served.
        solution: The solution there, on the doubled quadrature.
        value: The objective of that solution.
        history: The objective at the start and after each step, up to the one reported.
        ending: "settled"; "step limit"; "blocked" if no further step could be solved; or "retreated" if the best
            step was not confirmed, and an earlier one is reported.
    """

    potential: Potential
    model: Model | list[Model]
    alpha: np.ndarray
    solution: Solution = dataclasses.field(repr=False)
    value: float
    history: np.ndarray = dataclasses.field(repr=False)
    ending: str

    @property
    def confirmed(self) -> bool:
        """Whether the doubled quadrature gave the search's own errors at every point."""
        return bool(np.all(self.solution.converged))

    def to_dataset(self) -> xr.Dataset:
        """A table of V. Its attributes hold V's exact numbers and a record of the search."""
        models = self.model if isinstance(self.model, list) else [self.model]
        search = {
            "alpha": self.alpha.tolist(),
            "models": [describe(model) for model in models],
            "parameters": [named_parameters(model) for model in models],
            "generalization_error": np.asarray(self.solution.generalization_error).tolist(),
            "susceptibility": np.asarray(self.solution.susceptibility).tolist(),
            "confirmed": self.confirmed,
            "ending": self.ending,
            "history": self.history[_thinned(self.history.size)].tolist(),
            "history_steps": _thinned(self.history.size).tolist(),
        }
        return potential_dataset(self.potential).assign_attrs(search=search)

    def points(self) -> list[tuple[Model, float, dict[str, float]]]:
        """For each entry of the flattened solution: its model, its α, and the model's named parameters."""
        models = self.model if isinstance(self.model, list) else [self.model]
        return [(model, alpha, named_parameters(model)) for model in models for alpha in self.alpha.ravel().tolist()]


def _thinned(count: int) -> np.ndarray:
    """At most 500 steps, so that a CSV's metadata fits in a spreadsheet's cell."""
    return np.linspace(0, count - 1, min(count, 500)).round().astype(int)
