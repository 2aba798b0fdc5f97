"""The capacity of spherical students, and the cost that their rule minimises."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica._backend.compiling import bind
from jaxreplica.models import Model, Spherical
from jaxreplica.models.model import has_basins
from jaxreplica.models.potentials import Potential, SurveyedPotential
from jaxreplica.models.rules import AbstractHeatedLoss, Adaline, MaxStability
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.proximal import ProximalMap, projection
from jaxreplica.theory.capacity import capacity


class Limit(NamedTuple):
    """α_c, or infinity if it is out of reach; atanh R there; and whether no student exists past it."""

    alpha: float = math.inf
    tilt: float = math.nan
    final: bool = False


def temperature_of(model: Model) -> float:
    """T, which is 0 for a rule that has none."""
    temperature = getattr(model.rule, "temperature", None)
    return 0.0 if temperature is None else float(temperature)


def loss_of(model: Model) -> Any:
    """The rule as a loss with a temperature, or None if it is not one."""
    if isinstance(model.rule, Potential):
        return SurveyedPotential(model.rule, bind(Potential.survey, model.rule)())
    return model.rule if isinstance(model.rule, AbstractHeatedLoss) else None


def _search(model: Model, limit: ProximalMap, enough: Array) -> Array:
    return jnp.stack(capacity(model.teacher, limit, enough, Quadrature().nodes, several=has_basins(model)))


def _of_interval(model: Model, ends: Array, enough: Array) -> Array:
    return _search(model, projection(ends[0], ends[1]), enough)


def _of_loss(parts: tuple[Model, Any], enough: Array) -> Array:
    return _search(parts[0], parts[1].projection(), enough)


def find_limits(model: Model, loss: Any, high: float) -> list[Limit]:
    """The capacities up to α = `high`, in order: where a loss leaves its least value, and where its walls close."""
    if not isinstance(model.weights, Spherical):
        return []
    enough, found = np.float64(2 * high), []
    if loss is not None and temperature_of(model) == 0 and (least := loss.least()) is not None and least.exists:
        found.append(Limit(*np.asarray(bind(_of_loss, (model, loss))(enough)).tolist()))
    ends = None
    if isinstance(model.rule, MaxStability | Adaline):
        # The pseudo-inverse holds every stability at one value, which shrinks to 0.
        ends = np.array([0.0, math.inf if isinstance(model.rule, MaxStability) else 0.0])
    elif isinstance(loss, SurveyedPotential) and np.isfinite(loss.found.allowed).any():
        ends = np.asarray(loss.found.allowed)
    if ends is not None:
        walls = Limit(*np.asarray(bind(_of_interval, model)(ends, enough)).tolist())
        found = [limit for limit in found if not limit.alpha > walls.alpha * (1 - 1e-9)]
        found.append(walls._replace(final=not isinstance(model.rule, Adaline)))
    if any(math.isnan(limit.alpha) for limit in found):
        raise ArithmeticError("the capacity could not be located: its equation is not finite for this model")
    return [limit for limit in found if limit.alpha <= high]
