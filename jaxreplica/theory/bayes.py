"""The Bayes rule: the centre of mass of the posterior's students, which has the overlap R/√q = √q."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxreplica.models.optimal import OptimalPotential
from jaxreplica.models.rules import Posterior
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeightSpace
from jaxreplica.numerics import Quadrature
from jaxreplica.saddle.newton import Vector
from jaxreplica.theory.base import Observables
from jaxreplica.theory.errors import at_angle
from jaxreplica.theory.replica_symmetric import AbstractSymmetric


class BayesPoint(AbstractSymmetric):
    """The posterior ensemble, reported by its centre of mass. q and the replicon are the ensemble's."""

    teacher: AbstractTeacher
    weights: AbstractWeightSpace
    alpha: Array

    @property
    def ensemble(self) -> Posterior:
        return Posterior(self.teacher)

    def report(self, fields: Observables, point: Vector, quadrature: Quadrature) -> Observables:
        order = self._entropic(point, quadrature).fields
        sine = jnp.sqrt(order.doubt)
        cosine = order.cosine * jnp.sqrt(self.alpha / self.load)
        return at_angle(self.teacher, cosine, sine, quadrature)._replace(
            self_overlap=cosine**2, replicon=fields.replicon + self.teacher.evidence_guard()
        )

    def optimal_potential(self, point: Vector) -> OptimalPotential:
        """The potential whose minimum is as good as this student."""
        fields = self._entropic(point, Quadrature()).fields
        return OptimalPotential(self.teacher, fields.scale + self.teacher.evidence_guard(), fields.spread)
