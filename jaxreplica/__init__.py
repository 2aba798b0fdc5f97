"""A differentiable replica solver for the learning curves of teacher-student perceptrons.

Importing the package turns on JAX's 64-bit floats.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxreplica._backend.collector import paused_collector

with paused_collector(lasting=True):
    import jax

    from jaxreplica.models import (
        RSB,
        AbstractRule,
        AbstractTeacher,
        AbstractWeights,
        Clusters,
        FreeWeights,
        Ising,
        LinearTeacher,
        Model,
        Modulation,
        Potential,
        Prior,
        Pruning,
        RealTeacher,
        SignTeacher,
        Spectrum,
        Spherical,
        Teacher,
        preset,
    )
    from jaxreplica.results import load, package_version, save
    from jaxreplica.saddle.ansatz import AbstractAnsatz, Regime
    from jaxreplica.saddle.extremum import Extremum, extremize
    from jaxreplica.saddle.solution import Observables
    from jaxreplica.saddle.theory import AbstractFreeEnergy, Ranges
    from jaxreplica.solver import Solution, Solver, Status, optimal_potential, solve
    from jaxreplica.sweeps import SweepOptions, sweep, sweep_extrema

if TYPE_CHECKING:
    from jaxreplica import plot as plot
    from jaxreplica.optimization import (
        OnlineResult,
        PotentialResult,
        ScheduleResult,
        Staircase,
        evaluate_schedule,
        examples_needed,
        export_potential,
        fit_curve,
        load_potential,
        optimize_learning_rate,
        optimize_modulation,
        optimize_potential,
        optimize_schedule,
        tune,
    )
    from jaxreplica.phases import (
        Transition,
        branches,
        entropy_profile,
        follow_extremum,
        phase_boundaries,
        phase_diagram,
        transitions,
    )
    from jaxreplica.real_data import from_data
    from jaxreplica.simulation import is_separable, simulate

jax.config.update("jax_enable_x64", True)

_LAYERS = ("simulation", "phases", "optimization", "real_data")

__all__ = [
    "RSB",
    "AbstractAnsatz",
    "AbstractFreeEnergy",
    "AbstractRule",
    "AbstractTeacher",
    "AbstractWeights",
    "Clusters",
    "Extremum",
    "FreeWeights",
    "Ising",
    "LinearTeacher",
    "Model",
    "Modulation",
    "Observables",
    "OnlineResult",
    "Potential",
    "PotentialResult",
    "Prior",
    "Pruning",
    "Ranges",
    "RealTeacher",
    "Regime",
    "ScheduleResult",
    "SignTeacher",
    "Solution",
    "Solver",
    "Spectrum",
    "Spherical",
    "Staircase",
    "Status",
    "SweepOptions",
    "Teacher",
    "Transition",
    "branches",
    "entropy_profile",
    "evaluate_schedule",
    "examples_needed",
    "export_potential",
    "extremize",
    "fit_curve",
    "follow_extremum",
    "from_data",
    "is_separable",
    "load",
    "load_potential",
    "optimal_potential",
    "optimize_learning_rate",
    "optimize_modulation",
    "optimize_potential",
    "optimize_schedule",
    "phase_boundaries",
    "phase_diagram",
    "preset",
    "save",
    "simulate",
    "solve",
    "sweep",
    "sweep_extrema",
    "transitions",
    "tune",
]


def __getattr__(name: str) -> Any:
    """Import the layers above `sweeps` on first use, so that a plain sweep starts sooner."""
    if name == "__version__":
        return package_version()
    if name in (*_LAYERS, "plot"):
        return importlib.import_module(f"jaxreplica.{name}")
    if name in __all__:
        for layer in _LAYERS:
            if name in (module := importlib.import_module(f"jaxreplica.{layer}")).__all__:
                return getattr(module, name)
    raise AttributeError(f"module 'jaxreplica' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_LAYERS, "plot"})
