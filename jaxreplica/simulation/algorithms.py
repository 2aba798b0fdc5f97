"""Which algorithms can train a model."""

from collections.abc import Callable

from jaxreplica.models import FreeWeights, Ising, Model, Potential, Spherical
from jaxreplica.models.counting import ErrorCounting
from jaxreplica.models.losses import Hebb
from jaxreplica.models.potentials import AbstractPotential
from jaxreplica.models.rules import (
    AbstractCounting,
    Adaline,
    Annealed,
    Bayes,
    CommitteeQueries,
    HebbQueries,
    MaxStability,
    Optimal,
)
from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.simulation import learners
from jaxreplica.simulation.free import learners as free

ALGORITHMS: dict[str, Callable[[learners.Course], learners.Learner]] = {
    "hebb": learners.hebb,
    "least-squares": learners.least_squares,
    "adatron": learners.adatron,
    "active-set": learners.active_set,
    "perceptron-rule": learners.perceptron_rule,
    "descent": learners.descent,
    "sampler": learners.sampler,
    "bayes-point": learners.bayes_point,
    "enumeration": learners.enumeration,
    "hebb-queries": learners.hebb_queries,
    "committee": learners.committee,
    "newton": free.newton,
    "posterior-mean": free.posterior_mean,
    "message-passing": free.message_passing,
}

# For spherical weights at T = 0. The first kind that fits decides, and its first algorithm is the default.
_COLD: dict[type, tuple[str, ...]] = {
    Hebb: ("hebb", "descent"),
    Adaline: ("least-squares",),
    MaxStability: ("adatron", "active-set"),
    ErrorCounting: ("sampler", "perceptron-rule"),
    AbstractCounting: ("sampler",),
    AbstractPotential: ("descent",),
    Potential: ("descent",),
    Bayes: ("bayes-point",),
    HebbQueries: ("hebb-queries",),
    CommitteeQueries: ("committee",),
}


def _suitable(model: Model) -> tuple[str, ...]:
    rule = model.rule
    if isinstance(model.weights, FreeWeights):
        return free.free_algorithms(model)
    if isinstance(rule, Annealed):
        raise ValueError("annealed is an approximation and not a way to learn: simulate gibbs, which it approximates")
    if isinstance(rule, Optimal):
        raise ValueError(
            "optimal takes its potential from the theory, which a simulation does not read: for each alpha, simulate "
            "Model(teacher=model.teacher, rule=Potential(optimal_potential(model, alpha)))"
        )
    cold = next((names for kind, names in _COLD.items() if isinstance(rule, kind)), None)
    if cold is None:
        raise ValueError(f"no algorithm simulates the rule {type(rule).__name__}: wrap a cost in Potential")
    if type(model.weights) is Ising:
        return ("enumeration",)
    if type(model.weights) is not Spherical:
        raise ValueError(f"only spherical, Ising and free weights can be simulated, not {type(model.weights).__name__}")
    return ("sampler",) if learners.temperature_of(rule) else cold


def choose_algorithm(model: Model, asked: str | None) -> str:
    """The algorithm that was asked for, if it suits the model, or else the one that the model's theory describes."""
    suitable = _suitable(model)
    if asked is None:
        return suitable[0]
    if not isinstance(asked, str) or asked not in ALGORITHMS:
        raise unknown_name("algorithm", asked, ALGORITHMS)
    if asked not in suitable:
        raise ValueError(f"the algorithm {asked} cannot train this model: use {' or '.join(suitable)}")
    return asked
