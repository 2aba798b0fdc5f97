"""The potentials that a search ranges over, such as a sum of softplus units, and their saved form."""

import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, PyTree

from jaxreplica.models import Potential
from jaxreplica.models.potentials import AbstractPotential
from jaxreplica.models.rules import AbstractRule
from jaxreplica.results import load, make_dataset

_SHARPEST_START = 30.0
_GOOD_FIT = 1e-2
_STABILITIES = np.linspace(-3, 4, 281)
_FAR_RIGHT = np.array([8.0, 9.0])
UNITS = 5
_BENDS = 2
# A convex height is a square, whose slope vanishes at 0, so each unit starts with this share of the greatest.
_SEED_HEIGHT = 1e-3
# Raise this when older code would rebuild another function from a new file. Every earlier version must still load.
_VERSION = 1
NETWORK = "softplus network"
_TABLE = np.linspace(-4, 4, 401)
_PROBES = np.array([-2.3, -0.7, -0.1, 0.05, 0.3, 0.9, 2.1])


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


class Family(NamedTuple):
    """Potentials of one structure.

    Attributes:
        start: The first coordinates, which the optimiser sees as its parameters.
        function: From coordinates to V, differentiably. It is a pytree, so that equal families share a program.
        searched: The rule whose function is swapped at each step. It may leave out regimes, to compile sooner.
        finished: From V to the rule that is reported, which leaves out none.
    """

    start: PyTree
    function: Callable[[PyTree], Any]
    searched: Potential
    finished: Callable[[Any], Potential]


def choose_family(rule: AbstractRule, *, units: int | None, convex: bool, real: bool = False) -> Family:
    """The rule's own module if it has numbers and no `units` are asked for, and otherwise a network fitted to it."""
    own = rule.function if isinstance(rule, Potential) and units is None else None
    fixed = not jax.tree.leaves(eqx.filter(own, eqx.is_inexact_array))
    if real and fixed:
        raise ValueError(
            "the network is a cost of the stability, so it cannot fit real labels: in Python, give a Potential of "
            "your own Equinox module, or use tune for a number such as huber_width"
        )
    if not isinstance(rule, Potential | AbstractPotential):
        raise ValueError(
            f"the rule {type(rule).__name__} has no potential to start from: "
            "use a loss such as the preset 'logistic', or your own Potential"
        )
    if isinstance(own, SoftplusNetwork) and not (convex and jnp.any(own.heights < 0)):
        return _of_network(own, rule.temperature, convex)
    if isinstance(own, SoftplusNetwork) or fixed:
        return _of_network(fit_network(rule, units or UNITS, convex=convex), rule.temperature, convex)
    if convex:
        raise ValueError(
            "convex=True cannot constrain your own module: build it convex, or pass units= to start a network from it"
        )
    assert isinstance(rule, Potential)
    return _of_module(rule)


class _NetworkAt(eqx.Module):
    """From one vector to a network. Heights and sharpness span decades, so both move on logarithmic scales."""

    convex: bool = eqx.field(static=True)

    def __call__(self, point: Array) -> SoftplusNetwork:
        drifts = point.size % 3
        heights, places, logs = point[drifts:].reshape(3, -1)
        heights = jnp.sinh(heights) ** (2 if self.convex else 1)
        return SoftplusNetwork(heights, places, jnp.exp(logs), point[0] if drifts else None)


def _of_network(network: SoftplusNetwork, temperature: Any, convex: bool) -> Family:
    def rule(network: SoftplusNetwork, falls_for_ever: bool = convex and network.drift is None) -> Potential:
        minimum = math.inf if falls_for_ever else None
        return Potential(network, temperature=temperature, minimum=minimum, bends=0 if convex else _BENDS)

    heights = network.heights
    if convex:
        greatest = jnp.maximum(jnp.max(heights), 0.0 if network.drift is None else jnp.abs(network.drift))
        heights = jnp.sqrt(jnp.maximum(heights, _SEED_HEIGHT * greatest))
    drift = [] if network.drift is None else [network.drift]
    start = jnp.hstack([*drift, jnp.arcsinh(heights), network.places, jnp.log(network.sharpness)])
    return Family(start, _NetworkAt(convex), rule(network, falls_for_ever=True), rule)


def _of_module(rule: Potential) -> Family:
    numbers, rest = eqx.partition(rule.function, eqx.is_inexact_array)

    def with_function(function: Any) -> Potential:
        # A declared place of the minimum would go stale as the numbers move, so the scan finds it.
        minimum = math.inf if rule.falls_for_ever else None
        return Potential(function, temperature=rule.temperature, kinks=rule.kinks, minimum=minimum, bends=rule.bends)

    return Family(numbers, eqx.Partial(eqx.combine, rest), with_function(rule.function), with_function)


def _numbers(module: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(eqx.filter(module, eqx.is_inexact_array))
    return {jax.tree_util.keystr(path).lstrip("."): leaf for path, leaf in leaves}


def potential_dataset(potential: Potential) -> xr.Dataset:
    """V on a grid, for people, and in the attribute `potential` all that `load_potential` needs: numbers, no code."""
    module = potential.function
    description = {
        "version": _VERSION,
        "family": NETWORK if isinstance(module, SoftplusNetwork) else type(module).__name__,
        "numbers": {name: np.asarray(leaf).tolist() for name, leaf in _numbers(module).items()},
        "temperature": None if potential.temperature is None else float(potential.temperature),
        "kinks": np.asarray(potential.kinks).tolist(),
        "bends": potential.bends,
        "falls_for_ever": potential.falls_for_ever,
        "probes": [_PROBES.tolist(), np.asarray(potential(_PROBES)).tolist()],
    }
    return make_dataset(
        {"potential": potential(_TABLE)},
        {"stability": _TABLE.size},
        coords={"stability": _TABLE},
        attrs={"label": "optimised potential", "potential": description},
    )


def load_potential(path: str | os.PathLike[str], *, like: Any = None) -> Potential:
    """Read the potential of a saved `optimize_potential` result, as a rule for `Model(rule=...)`.

    Args:
        path: A `.nc` or `.csv` file.
        like: For your own module, an instance of the same structure. Its numbers are replaced by the file's.

    Raises:
        ValueError: The file holds no potential or is damaged, or `like` does not give the function that was saved.
        OSError: The file cannot be opened.
    """
    attributes = load(path).attrs
    try:
        if "potential" not in attributes:
            raise ValueError("it holds no potential; save the result of optimize_potential, or read this with load")
        return _rebuild(attributes["potential"], like)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot read {path}: the description of its potential is damaged") from error


def _rebuild(saved: dict[str, Any], like: Any) -> Potential:
    if saved["version"] > _VERSION:
        raise ValueError(
            f"its potential has version {saved['version']}, and this jaxreplica reads up to {_VERSION}; "
            "upgrade jaxreplica"
        )
    numbers = {name: jnp.asarray(np.array(values, np.float64)) for name, values in saved["numbers"].items()}
    if like is not None:
        module = _filled(like, numbers)
    elif saved["family"] == NETWORK:
        module = SoftplusNetwork(**numbers)
    else:
        raise ValueError(
            f"it holds the numbers of your own module {saved['family']}, but no code; "
            "in Python, pass an instance to load_potential as like="
        )
    potential = Potential(
        module,
        temperature=saved["temperature"],
        kinks=saved["kinks"],
        minimum=math.inf if saved["falls_for_ever"] else None,
        bends=saved["bends"],
    )
    places, values = np.array(saved["probes"], np.float64)
    if not np.allclose(potential(places), values, rtol=1e-9, atol=1e-12):
        cause = "its numbers were edited" if like is None else "the code or the fixed fields of like= differ"
        raise ValueError(f"the rebuilt potential does not have the values that were saved: {cause}")
    return potential


def _filled(like: Any, numbers: dict[str, Any]) -> Any:
    if not isinstance(like, eqx.Module | jax.tree_util.Partial):
        raise ValueError(f"like must be an instance of your module, got {like!r:.60}")
    # `Potential` turns a module's Python floats into arrays, as it did for the one that was saved.
    module = (like if isinstance(like, Potential) else Potential(cast(Any, like))).function
    expected = _numbers(module)
    shapes = [{name: leaf.shape for name, leaf in tree.items()} for tree in (numbers, expected)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"its numbers have the shapes {shapes[0]}, but those of like= have {shapes[1]}")
    arrays, rest = eqx.partition(module, eqx.is_inexact_array)
    return eqx.combine(jax.tree.unflatten(jax.tree.structure(arrays), [numbers[name] for name in expected]), rest)
