"""Hebb learning on queries. Each adds a unit vector perpendicular to the student, so that J² = α and R = ρ/√α:

dρ/dα = ⟨y u⟩ = v ∂_m Σ_y y Z*(y; m, v) at m = 0, v = 1 − R².

For a teacher without noise that is √(2/π) √(1 − ρ²/α).
"""

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.models.weights import AbstractWeightSpace
from jaxreplica.numerics import Quadrature
from jaxreplica.numerics.elementwise import differentiate_forwards
from jaxreplica.numerics.price import slope
from jaxreplica.saddle.newton import Vector
from jaxreplica.theory.base import AbstractKnownState, Observables
from jaxreplica.theory.errors import at_angle

_TOLERANCE = 1e-11
_MOST_STEPS = 4096
# The start, at τ = e^−16 α/(1 + α), is wrong by about τ, and that error then shrinks in proportion to 1/τ.
_LEAD = 16.0


def _gain(teacher: AbstractTeacher, doubt: Array) -> Array:
    """⟨y u⟩ for one query."""
    return doubt * slope(lambda mean: teacher.aligned(mean, doubt))(jnp.zeros(1))[0]


def _integrate(teacher: AbstractTeacher, alpha: Array, wanted: Array) -> Array:
    """w = R/√(α(1 − R²)), or NaN on failure. Unlike ρ it is regular at α = 0, and it holds 1 − R² to full accuracy."""
    # These are slow to import, and no other model needs them.
    import diffrax
    import optimistix

    def rate(time: Array, w: Array, _: None) -> Array:
        """dw/d ln τ, at τ = α e^time."""
        inverse_doubt = 1 + alpha * jnp.exp(time) * w**2
        change = _gain(teacher, 1 / inverse_doubt) * inverse_doubt**1.5 - w * (1 + inverse_doubt) / 2
        return jnp.where(wanted, change, 0.0)

    # The student forgets a perturbation within a few queries per weight, so the equation is stiff at large α.
    path = diffrax.diffeqsolve(
        diffrax.ODETerm(rate),  # pyright: ignore
        diffrax.Kvaerno5(root_finder=optimistix.Newton(rtol=1e-8, atol=1e-11)),
        t0=lax.stop_gradient(-_LEAD - jnp.log1p(alpha)),
        t1=0.0,
        dt0=1.0,
        y0=jnp.where(wanted, _gain(teacher, jnp.float64(1.0)), 0.0),
        stepsize_controller=diffrax.PIDController(rtol=_TOLERANCE, atol=1e-3 * _TOLERANCE, dtmax=0.5),
        adjoint=diffrax.ForwardMode(),
        max_steps=_MOST_STEPS,
        throw=False,
    )
    return path.ys[0] * jnp.where(path.result == diffrax.RESULTS.successful, 1.0, jnp.nan)  # pyright: ignore


class HebbOnQueries(AbstractKnownState):
    """The student after α > 0 queries per weight."""

    teacher: AbstractTeacher
    weights: AbstractWeightSpace
    alpha: Array

    def observables(self, point: Vector, quadrature: Quadrature) -> Observables:
        wanted = jnp.asarray(quadrature.fineness) > 0
        alpha = jnp.where(wanted, self.alpha, 1.0)
        numbers, rest = eqx.partition(self.teacher, eqx.is_inexact_array)
        w = differentiate_forwards(
            lambda given: _integrate(eqx.combine(given[0], rest), given[1], given[2] > 0),
            (numbers, alpha, wanted.astype(jnp.float64)),
        )
        sine = lax.rsqrt(1 + alpha * w**2)
        return at_angle(self.teacher, jnp.sqrt(alpha) * w * sine, sine, quadrature)._replace(self_overlap=1.0)
