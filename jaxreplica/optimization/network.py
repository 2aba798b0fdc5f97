"""A flexible potential: a sum of softplus units."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_SHARPEST_START = 30.0
_GOOD_FIT = 1e-2
_STABILITIES = np.linspace(-3, 4, 281)
_FAR_RIGHT = np.array([8.0, 9.0])


@jax.custom_jvp
def _network_unit(z: Array) -> Array:
    """Softplus. The solver takes four derivatives, and those of `jax.nn.softplus` make a much longer program.

    The search for kinks knows this function by its name, as one that compares only to avoid overflow.
    """
    return jnp.maximum(z, 0.0) + jnp.log1p(jnp.exp(-jnp.abs(z)))


_network_unit.defjvps(lambda change, _, z: change * jax.lax.logistic(z))


class SoftplusNetwork(eqx.Module):
    """V(Δ) = cΔ + Σ h ln(1 + exp(s(p − Δ)))/s. It is convex if no height is negative.

    Attributes:
        heights: h, by how much each unit changes the slope.
        places: p, where it does so.
        sharpness: s, the inverse of the width over which it does so.
        drift: c, the slope at large Δ, or None where V levels off.
    """

    heights: Float[Array, " units"]
    places: Float[Array, " units"]
    sharpness: Float[Array, " units"]
    drift: Float[Array, ""] | None = None

    def __call__(self, stability: Array) -> Array:
        """V at each stability."""
        stability = jnp.asarray(stability)
        gaps = self.places - stability[..., None]
        units = jnp.sum(self.heights / self.sharpness * _network_unit(self.sharpness * gaps), axis=-1)
        return units if self.drift is None else units + self.drift * stability


def fit_network(potential: Callable[[Array], Array], units: int, *, convex: bool) -> SoftplusNetwork:
    """The network nearest to a potential, up to a constant, at the stabilities that examples have.

    The first unit starts as the logistic loss, which is therefore matched exactly. The others start with no height,
    at various places and widths. Negative heights are used only if `convex` is false and the fit needs them.
    """
    from scipy.optimize import least_squares

    values = np.asarray(potential(jnp.asarray(np.concatenate([_STABILITIES, _FAR_RIGHT]))))
    if not np.isfinite(values).all():
        raise ValueError("a network cannot start from a potential with an infinite wall: start from a smooth loss")
    target, last_slope = values[:-2], values[-1] - values[-2]
    weights = np.exp(-((_STABILITIES - 0.5) ** 2) / 4)
    weights /= np.linalg.norm(weights)

    def centred(curve: np.ndarray) -> np.ndarray:
        return weights * (curve - weights**2 @ curve)

    if np.ptp(target) == 0:
        raise ValueError("the search cannot start from a constant potential: start from a loss such as logistic")
    scale = float(np.linalg.norm(centred(target)))
    drifts = abs(last_slope) > 1e-2 * scale
    spare = np.arange(units - 1)
    start = np.concatenate(
        [
            [0.0 if drifts else 1.0, *np.zeros(units - 1)],
            [0.0, *np.linspace(-0.5, 0.8, units - 1)],
            np.log([1.0, *np.array([3.0, 6.0, 4.0, 2.0])[spare % 4]]),
            [last_slope] * int(drifts),
        ]
    )

    def misfit(numbers: np.ndarray) -> np.ndarray:
        (heights, places, logs), drift = numbers[: 3 * units].reshape(3, units), numbers[3 * units :].sum()
        shapes = np.logaddexp(0, np.exp(logs) * (places - _STABILITIES[:, None])) / np.exp(logs)
        return centred(shapes @ heights + drift * _STABILITIES - target) / scale

    def fit(least_height: float) -> np.ndarray:
        # The faint pull towards the start keeps units that are not needed where they are.
        pull = 1e-3 / np.concatenate([np.repeat([scale, 1.0, 1.0], units), [scale] * int(drifts)])
        low = np.concatenate([np.repeat([least_height, -5.0, -2.0], units), [-np.inf] * int(drifts)])
        high = np.concatenate([np.repeat([np.inf, 5.0, np.log(_SHARPEST_START)], units), [np.inf] * int(drifts)])
        return least_squares(
            lambda numbers: np.concatenate([misfit(numbers), pull * (numbers - start)]),
            start,
            bounds=(low, high),
            max_nfev=200,
        ).x

    numbers = start if np.linalg.norm(misfit(start)) < 1e-12 else fit(0.0)
    if not convex and np.linalg.norm(misfit(numbers)) > _GOOD_FIT:
        numbers = fit(-np.inf)
    heights, places, logs = numbers[: 3 * units].reshape(3, units)
    drift = jnp.asarray(numbers[-1]) if drifts else None
    return SoftplusNetwork(jnp.asarray(heights), jnp.asarray(places), jnp.asarray(np.exp(logs)), drift)
