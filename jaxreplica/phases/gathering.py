"""All the pieces of a model: which theories it has, and over which α."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from jaxreplica.models import Ising, Model, Spherical
from jaxreplica.models.model import has_basins
from jaxreplica.models.potentials import SurveyedPotential
from jaxreplica.models.rules import AbstractCounting, Annealed
from jaxreplica.numerics.status import Status
from jaxreplica.phases.continuation import Curve
from jaxreplica.phases.corners import corner_pieces
from jaxreplica.phases.cutting import cut, freezing_points
from jaxreplica.phases.limits import Limit, temperature_of
from jaxreplica.phases.pieces import Piece, State, geometric
from jaxreplica.phases.seeds import find_curves, follow
from jaxreplica.phases.sheets import Sheet
from jaxreplica.solver import solve
from jaxreplica.theory.annealed import AnnealedPerfect, AnnealedTheory
from jaxreplica.theory.base import Observables
from jaxreplica.theory.ground_state import GroundState
from jaxreplica.theory.ising import Frozen, Perfect
from jaxreplica.theory.replica_symmetric import AbstractSymmetric, ReplicaSymmetric
from jaxreplica.theory.version_space import VersionSpace

Window = tuple[float, float]

_BESIDE_CAPACITY = 1e-6  # the coordinates are infinite at α_c itself
_ANY_ALPHA: Any = np.float64(1.0)
# Frozen curves are seeded at these temperatures. Counting is exponentially close to its limit T = 0 below 0.1.
_COUNTING_LADDER = (0.1, 0.2, 0.4, 1.0)
_POTENTIAL_LADDER = (0.003, 0.03, 0.3, 3.0)


def has_rivals(model: Model, loss: Any) -> bool:
    """Whether several states may compete. The rules that have no loss solve a convex problem."""
    return (loss is not None or isinstance(model.rule, Annealed)) and (
        isinstance(model.weights, Ising) or has_basins(model)
    )


def _regimes(window: Window, limits: list[Limit]) -> list[Window]:
    """The window, split at each capacity. A part that lies outside it is empty, with its ends reversed."""
    edges = [0.0, *(limit.alpha for limit in limits), *([] if limits and limits[-1].final else [math.inf])]
    return [
        (max(low * (1 + _BESIDE_CAPACITY), window[0]), min(high * (1 - _BESIDE_CAPACITY), window[1]))
        for low, high in itertools.pairwise(edges)
    ]


def solved_state(model: Model, alpha: float) -> State:
    """The state of a model that has only one."""
    solution = solve(model, alpha)
    fields = Observables(*(float(getattr(solution, name)) for name in Observables._fields))
    return State(alpha, fields, 0.0, float(solution.residual), int(solution.iterations), Status(int(solution.status)))


def single_pieces(model: Model, window: Window, limits: list[Limit]) -> list[Piece]:
    """The one state of a model without rivals, in a piece for each regime."""
    state = functools.cache(functools.partial(solved_state, model))
    return [Piece("ordinary", True, geometric(*part), state) for part in _regimes(window, limits) if part[0] < part[1]]


def ensemble_of(model: Model, loss: Any, alpha: Any = _ANY_ALPHA) -> AbstractSymmetric | None:
    """The theory of students that are not all alike, or None for a loss that has none at T = 0."""
    if isinstance(loss, AbstractCounting) or temperature_of(model) > 0:
        return ReplicaSymmetric(model.teacher, model.weights, loss, alpha)  # pyright: ignore[reportArgumentType]
    least = loss.least()
    if least is None or not least.exists or (isinstance(model.weights, Ising) and not least.low < least.high):
        return None
    return VersionSpace(model.teacher, model.weights, least, alpha)


def check_survey(model: Model, loss: Any) -> None:
    """Refuse a user's potential that the quadrature cannot be trusted with."""
    if not isinstance(loss, SurveyedPotential):
        return
    if not np.isnan(kink := float(loss.found.faults.kink)):
        raise ValueError(f"the potential has a kink near {kink:.4g}: declare it with Potential(kinks=)")
    if loss.found.ambiguous and temperature_of(model) == 0:
        raise ValueError("the potential is least in separate places: give it a temperature")


def _traced(sheet: Sheet) -> list[Piece]:
    return [piece for curve in find_curves(sheet) for piece in cut(sheet, curve)]


def _continuous(model: Model, loss: Any, window: Window, limits: list[Limit]) -> list[Piece]:
    temperature, ensemble = temperature_of(model), ensemble_of(model, loss)
    theories: list[Any] = [] if ensemble is None else [ensemble]
    if temperature == 0 and isinstance(model.weights, Spherical):
        theories.append(GroundState(model.teacher, loss, _ANY_ALPHA))
    parts = zip(theories, _regimes(window, limits), strict=False)
    sheets = [Sheet(theory, part, temperature) for theory, part in parts if part[0] < part[1]]
    return [piece for sheet in sheets for piece in _traced(sheet)]


def _frozen(model: Model, loss: Any, window: Window, liquid: tuple[Sheet, list[Curve]] | None) -> list[Piece]:
    """Follow the frozen states from the points where the liquid, at T or warmer, has no entropy left."""
    temperature = temperature_of(model)
    ladder = _COUNTING_LADDER if isinstance(loss, AbstractCounting) else _POTENTIAL_LADDER
    sheet, curves = Sheet(Frozen(model.teacher, model.weights, loss, _ANY_ALPHA), window, temperature), []
    for rung in sorted({max(rung, temperature) for rung in ladder}):
        if liquid is not None and rung == temperature:
            warm, warm_curves = liquid
        else:
            theory = ReplicaSymmetric(model.teacher, model.weights, loss.at_temperature(np.float64(rung)), _ANY_ALPHA)  # pyright: ignore[reportArgumentType]
            warm = Sheet(theory, window, rung, freezes=True)
            warm_curves = find_curves(warm)
        for curve in warm_curves:
            for position in freezing_points(warm, curve):
                follow(sheet, np.insert(curve.at(position).place, 2, -math.log(rung)), curves)
        if curves and not has_basins(model):
            break
    return [piece for curve in curves for piece in cut(sheet, curve)]


def _ising(model: Model, loss: Any, window: Window) -> list[Piece]:
    temperature = temperature_of(model)
    if isinstance(loss, AbstractCounting):
        # With a temperature among its numbers, one program serves every value of it.
        loss = loss.at_temperature(np.float64(temperature))  # pyright: ignore[reportArgumentType]
    ensemble, cold = ensemble_of(model, loss), temperature == 0
    pieces = corner_pieces(
        model, lambda teacher: Perfect(teacher, loss, loss.temperature, _ANY_ALPHA), window, cold=cold, loss=loss
    )
    # A teacher who fits every example keeps the version space from emptying, so nothing freezes at T = 0.
    energies = [piece.state(1.0)["energy"] for piece in pieces]
    realisable = cold and ensemble is not None and any(energy <= loss.least().value + 1e-14 for energy in energies)
    liquid = None
    if ensemble is not None:
        sheet = Sheet(ensemble, window, temperature, freezes=not realisable)
        liquid = sheet, find_curves(sheet)
        pieces += [piece for curve in liquid[1] for piece in cut(sheet, curve)]
    return pieces if realisable else pieces + _frozen(model, loss, window, liquid)


def _annealed(model: Model, rule: Annealed, window: Window) -> list[Piece]:
    # The annealed φ is finite at T = 0 too, so it is always the score.
    theory = AnnealedTheory(model.teacher, model.weights, rule, _ANY_ALPHA)
    corners = corner_pieces(model, lambda teacher: AnnealedPerfect(teacher, rule, _ANY_ALPHA), window, cold=False)
    return _traced(Sheet(theory, window, math.inf)) + corners


def rival_pieces(model: Model, loss: Any, window: Window, limits: list[Limit]) -> list[Piece]:
    """The pieces of every solution curve of a model with several states."""
    if isinstance(model.rule, Annealed):
        return _annealed(model, model.rule, window)
    check_survey(model, loss)
    if isinstance(model.weights, Ising):
        return _ising(model, loss, window)
    return _continuous(model, loss, window, limits)
