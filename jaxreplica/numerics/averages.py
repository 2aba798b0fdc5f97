"""Gaussian averages of a user's function, which need nothing declared and check themselves."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, PyTree

from jaxreplica._backend.staleness import is_hashing
from jaxreplica._backend.switches import Switches, seal
from jaxreplica._backend.traced import Traced
from jaxreplica.numerics.checked_integral import AIM, BREAKS, SUPPORT, VALUES, Integrand, Plan, checked_integral
from jaxreplica.numerics.guards import freeze
from jaxreplica.numerics.kinks import Signs, find_landmarks
from jaxreplica.numerics.quadrature import Features, Quadrature

MOST_GAUSSIANS = 4

# No edge or grid point is a round number, where a function may be 0/0. The density underflows just beyond 37.
_EDGES = (-37.0, -8.5113, -4.2371, 0.0137, 4.2619, 8.5171, 37.0)
_GRID = 3 * np.sinh(np.linspace(-1, 1, 64) * math.asinh(37 / 3))
_FAR = np.geomspace(37, 1e4, 9)[1:]
_DENSE_EDGES = tuple(np.arange(-6.5113, 6.53, 0.0497).tolist())  # for a program that cannot be read whole
_CHECKING_NODES = 8
_MOST_HERMITE = 256
_SPARE_LANDMARKS, _SPARE_INNER_LANDMARKS, _MOST_LANDMARKS = 256, 48, 4096
_SOMEWHERE = 0.3719

_DEFAULT = jax.make_user_context(None)
_DEPTH = jax.make_user_context(0)


class Refinement:
    """Within `with refinement.in_force():`, how every average is taken that is given no quadrature.

    It is part of `jit`'s cache key, by identity, so a function traced under one is not reused under another.

    Attributes:
        quadrature: The default one.
        lenient: Whether an average that cannot be confirmed is returned all the same. It may be traced.
        used: Whether an average was taken.
    """

    def __init__(self, quadrature: Quadrature, *, lenient: ArrayLike) -> None:
        self.quadrature, self.lenient, self.used = quadrature, lenient, False

    def in_force(self) -> Any:
        """The context manager."""
        return _DEFAULT(self)


def _without_points(value: Any) -> Array:
    """A function's result at a vector of one point, less that axis."""
    array = jnp.asarray(value)
    if jnp.iscomplexobj(array):
        raise TypeError("an integrand must be real: average its real and imaginary parts apart")
    ones = [axis for axis in (0, array.ndim - 1) if array.ndim and array.shape[axis] == 1]
    return jnp.squeeze(array, ones[:1]).astype(jnp.float64)


def _flat(parts: Sequence[ArrayLike]) -> Array:
    return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(jnp.asarray(part, jnp.float64)) for part in parts)])


def _trace(function: Callable[[Array], PyTree], features: Features) -> tuple[Traced, Callable[[Array], PyTree]]:
    """The function with its values in one vector, and what gives such a vector its shapes back."""
    if (depth := _DEPTH.value + 1) > MOST_GAUSSIANS:
        raise ValueError(f"averages can be nested at most {MOST_GAUSSIANS} deep: each level costs 300 times more")
    results, ends = [], [end for end in features.support if not (isinstance(end, float) and math.isinf(end))]

    def outputs(t: Array) -> list[Array]:
        with _DEPTH(depth):
            leaves, structure = jax.tree.flatten(function(t[None]))
        leaves = [_without_points(leaf) for leaf in leaves]
        results[:] = structure, [leaf.shape for leaf in leaves]
        breaks = t - _flat([*features.breaks, *ends])
        steps = _flat([(t - step.centre) * (1 / jnp.asarray(step.width)) for step in features.steps])
        return [_flat(leaves), breaks, steps, _flat(features.support)]

    def restore(vector: Array) -> PyTree:
        structure, shapes = results
        parts = jnp.split(vector, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return structure.unflatten([part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)])

    return Traced.of(outputs), restore


class _Method(NamedTuple):
    """The static choices of one average."""

    logarithmic: bool
    hermite: int | None
    nodes: int
    inner: bool


def _plan(function: Traced, method: _Method, fineness: Array, lenient: Array) -> Plan:
    logarithmic = method.logarithmic

    def signs(t: Array) -> Signs:
        log_weights = function.output(VALUES, t) - t * t / 2 if logarithmic else jnp.zeros(0)
        return Signs(*Integrand(function).guides(t), log_weights)

    grid = np.concatenate([-_FAR[::-1], _GRID, _FAR]) if logarithmic else _GRID
    tally = Switches(function.replay).tally
    expected = tally.kinks + tally.centres + function.size(BREAKS) + function.size(VALUES) * logarithmic
    room = 2 * expected + (_SPARE_INNER_LANDMARKS if method.inner else _SPARE_LANDMARKS)
    landmarks = find_landmarks(signs, grid, min(room, _MOST_LANDMARKS), fineness > 0)
    edges = sorted([*_EDGES, *_DENSE_EDGES]) if tally.unread else _EDGES
    return Plan(
        landmarks=landmarks,
        shift=jnp.where(jnp.isfinite(landmarks.highest), landmarks.highest, 0.0) if logarithmic else None,
        support=function.output(SUPPORT, jnp.float64(0.0)),
        aim=jnp.where(fineness > 0, AIM / jnp.clip(fineness, 1.0, 10.0) ** 2, 0.0),
        lenient=lenient,
        edges=(-float(_FAR[-1]), *edges, float(_FAR[-1])) if logarithmic else tuple(edges),
        nodes=method.nodes + _CHECKING_NODES,
        hermite=None if tally.unread else method.hermite,
    )


@dataclasses.dataclass(frozen=True)
class _Program:
    """One average, as a function of its integrand's constants. Those of one form are equal."""

    form: Hashable
    method: _Method
    jaxpr: Any = dataclasses.field(compare=False)

    def __call__(self, constants: list[Any], fineness: Array, lenient: Array) -> Array:
        function = Traced(self.jaxpr, constants)
        plan = _plan(freeze(function), self.method, freeze(fineness), lenient)
        integral = checked_integral(Integrand(function), plan)
        return integral if plan.shift is None else plan.shift + jnp.log(integral)


_remembered = functools.lru_cache(maxsize=64)(seal)


def _over_one(
    function: Callable[[Array], PyTree],
    features: Features,
    quadrature: Quadrature | None,
    *,
    logarithmic: bool,
    hermite: int | None,
) -> PyTree:
    refinement = _DEFAULT.value or Refinement(Quadrature(), lenient=False)
    refinement.used, quadrature = True, quadrature or refinement.quadrature
    method = _Method(logarithmic, hermite, quadrature.nodes, inner=_DEPTH.value > 0)
    traced, restore = _trace(function, features)
    # The point is like no constant of the user's. If it is concrete, so is this average, and its value is wanted.
    if is_hashing() and isinstance(point := jnp.sin(jnp.float64(_DEPTH.value)), Tracer):
        values, *hints = traced.replay(point)
        return restore(values + _flat([*hints, quadrature.fineness, *(choice or 0 for choice in method)]).sum())
    if method.inner:
        # The average around this one must see the switches in here that depend on its own variable alone.
        traced.replay(jnp.float64(_SOMEWHERE))
    # A loop in Python brings a new function each time, which would otherwise be compiled each time.
    form = None if any(isinstance(constant, Tracer) for constant in traced.constants) else traced.form()
    compiled = (seal if form is None else _remembered)(_Program(form or object(), method, traced.jaxpr))
    return restore(compiled(traced.constants, jnp.float64(quadrature.fineness), refinement.lenient))


def _average(
    function: Callable[..., PyTree], covariance: Any, features: Features | None, over_one: Callable[..., PyTree]
) -> PyTree:
    if not callable(function):
        raise TypeError(f"function must be callable, got {function!r:.60}")
    if covariance is None:
        return over_one(function, features or Features())
    if features is not None:
        raise ValueError("features describe a function of one standard Gaussian: leave them out with a covariance")
    factor = lower_factor(covariance, MOST_GAUSSIANS)

    def given(*standard: Array) -> PyTree:
        if len(standard) < len(factor):
            return over_one(lambda t: given(*standard, t), Features())
        return function(*(sum(entry * t for entry, t in zip(row, standard, strict=False)) for row in factor))

    return given()


def gaussian_average(
    function: Callable[..., PyTree],
    *,
    covariance: Any = None,
    hermite: int | None = None,
    features: Features | None = None,
    quadrature: Quadrature | None = None,
) -> PyTree:
    """∫Dt function(t), for the standard Gaussian measure Dt, or the mean over several correlated Gaussians.

    Jumps, kinks and narrow bumps are found, and the panels are refined to about ten digits of the mean of
    |function|. A result of which eight digits cannot be confirmed is NaN. The same holds for derivatives, of any
    order and in both modes, in everything that `function` closes over. Averages may be nested four deep.

    Args:
        function: Acts elementwise, and returns an array or a pytree of arrays. It is given one point at a time, as
            a vector of length 1, and that axis is dropped from its results.
        covariance: A matrix for up to four Gaussians of mean 0. `function` then takes one argument for each.
        hermite: Try the Gauss–Hermite rules of this many nodes, and of twice as many, first. They are quicker for a
            smooth function. The panels take over unless they agree.
        features: Hints, for steps and breaks that a callback hides, or that a loop makes from its own earlier
            results. All others are found.
        quadrature: A `fineness` above 1 aims at a smaller error, and more `nodes` allow longer panels.

    Raises:
        ValueError: If a concrete `covariance` is none. A traced one gives NaN.
    """
    if hermite is not None and not (isinstance(hermite, int | np.integer) and 2 <= hermite <= _MOST_HERMITE):
        raise ValueError(f"hermite must be a whole number of nodes from 2 to {_MOST_HERMITE}, got {hermite!r:.60}")
    over_one = functools.partial(_over_one, quadrature=quadrature, logarithmic=False, hermite=hermite)
    return _average(function, covariance, features, over_one)


def log_gaussian_average(
    function: Callable[..., PyTree],
    *,
    covariance: Any = None,
    features: Features | None = None,
    quadrature: Quadrature | None = None,
) -> PyTree:
    """ln ∫Dt exp(function(t)), for an exponential that would overflow, or whose weight lies far in the tail.

    The weight may lie anywhere within |t| < 10,000, and `function` may be −∞. All else is as for `gaussian_average`.
    """
    over_one = functools.partial(_over_one, quadrature=quadrature, logarithmic=True, hermite=None)
    return _average(function, covariance, features, over_one)


_ROUNDING = 1e-12  # as a share of the variances


def _check(matrix: np.ndarray) -> None:
    if not np.isfinite(matrix).all():
        raise ValueError("covariance must be finite")
    if np.abs(matrix - matrix.T).max() > _ROUNDING * np.abs(matrix).max():
        raise ValueError("covariance must be symmetric")
    if (least := np.linalg.eigvalsh(matrix)[0]) < -_ROUNDING * np.abs(matrix).max():
        raise ValueError(f"covariance must have no negative eigenvalue, but has {least:.3g}")


def lower_factor(covariance: Any, most: int) -> list[list[Array]]:
    """The rows of Cholesky's factor, up to the diagonal. The matrix may be singular.

    A traced matrix that is no covariance gives NaN. A single number is the variance of one Gaussian.
    """
    matrix = jnp.atleast_2d(jnp.asarray(covariance, jnp.float64))
    if matrix.ndim != 2 or not 1 <= matrix.shape[0] == matrix.shape[1] <= most:
        raise ValueError(f"covariance must be a square matrix for 1 to {most} Gaussians, got shape {matrix.shape}")
    if not any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(covariance)):
        _check(np.atleast_2d(np.asarray(covariance, np.float64)))
    rest, sizes = (matrix + matrix.T) / 2, jnp.sqrt(jnp.diag(matrix))
    valid, columns = jnp.all(jnp.abs(matrix - rest) <= _ROUNDING * jnp.outer(sizes, sizes)), []
    for i in range(len(matrix)):
        pivot = rest[i, i]
        regular = pivot > 4e-16 * matrix[i, i]
        valid &= regular | (pivot >= -_ROUNDING * matrix[i, i]) & jnp.all(jnp.abs(rest[i]) <= 1e-6 * sizes * sizes[i])
        # A root of 0 has an infinite slope. It makes a derivative NaN that would otherwise lack a term.
        root = jnp.sqrt(jnp.where(regular, pivot, pivot - jax.lax.stop_gradient(pivot)))
        columns.append(jnp.where(np.arange(len(matrix)) == i, root, rest[i] / jnp.where(regular, root, jnp.inf)))
        rest = rest - jnp.outer(columns[-1], columns[-1])
    factor = jnp.where(valid, jnp.stack(columns, axis=1), jnp.nan)
    return [[factor[i, j] for j in range(i + 1)] for i in range(len(matrix))]
