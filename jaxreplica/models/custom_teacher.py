"""A teacher from a user's P(+1 | u) alone, which is cut into panels on which it is a polynomial to rounding."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from numpy.polynomial.chebyshev import chebvander

from jaxreplica._backend.control import loop
from jaxreplica._backend.switches import Switches, at_once
from jaxreplica.models.parameters import Parameter
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Step
from jaxreplica.numerics.arguments import require_double_precision
from jaxreplica.numerics.elementwise import Elementwise, as_pytree, is_traced, values_of
from jaxreplica.numerics.gauss_rules import gauss_legendre
from jaxreplica.numerics.guards import Variation, freeze, spoil_change
from jaxreplica.numerics.kinks import FAR, MOST_CENTRES, MOST_KINKS, Kinks, Room, find_kinks
from jaxreplica.numerics.quadrature import knee
from jaxreplica.numerics.search import ascending, bisect, first_true, implicit_elementwise, sort
from jaxreplica.numerics.special import normal_density, normal_mass

_KINKS = Parameter("kinks", "")
_EVIDENCE_FLOOR = 1e-14  # what the Bayes rule grants a label that cannot occur
_MOST_PANELS = 200
_PROBES = np.linspace(-3.01, 2.99, 61)
_COMPLAINTS = {
    "crowded": f"has more than {MOST_KINKS} kinks, or more than {MOST_CENTRES} very narrow features",
    "undefined": "or its slope is NaN or infinite at u = {:.4g}: write it with stable functions, as jax.nn.sigmoid is",
    "outside": "lies outside [0, 1] at u = {:.4g}",
    "rough": "has a very sharp step near u = {:.4g}, or a kink there that a loop or a callback hides: write the step "
    "as a jump, or list the kink's exact place in kinks=",
    "asymmetric": "is declared symmetric, but P(u) + P(−u) is not 1 at u = {:.4g}",
    "falling": "is declared monotone, but falls at u = {:.4g}",
    "oscillating": f"crosses 1/2 more than {_MOST_PANELS} times",
}


class Teacher(AbstractTeacher):
    """Labels ±1 from any probability P(+1 | u) of the teacher's field u. It works with every rule and weight space.

    The generalization error is measured against the likelier label, and against sign(u) where both are as likely.

    Args:
        probability: P(+1 | u), as a JAX function of one number or an Equinox module. Its numbers can be
            differentiated. Its kinks, jumps and sharp steps are found from its program.
        kinks: A hint of places at which P, its slope or its curvature may jump. Only one that a callback or an
            iteration hides must be given.
        symmetric: Declares that P(−u) = 1 − P(u). That halves the work, and `bayes` and `optimal` need it.
            It is found out for a function without numbers of its own.
        monotone: Declares that P never falls, which spares the search for several states.
        panels: Room for the pieces into which the scan cuts P. By default it follows from P.

    Raises:
        ValueError: If P is NaN, outside [0, 1], not as declared, or too rough. For a traced P the
            solver gives the status `INVALID_PARAMETER` instead.
    """

    probability: Callable[[Array], Array]
    kinks: Array
    places: Array
    edges: Array
    centres: int = eqx.field(static=True)
    declared: tuple[bool, bool] = eqx.field(static=True)

    def __init__(
        self,
        probability: Callable[[Array], Array],
        *,
        kinks: ArrayLike | Sequence[ArrayLike] = (),
        symmetric: bool = False,
        monotone: bool = False,
        panels: int | None = None,
    ) -> None:
        require_double_precision()
        if not callable(probability):
            raise TypeError(f"a teacher needs a function P(+1 | u) of the field, got {probability!r:.60}")
        if not (isinstance(symmetric, bool) and isinstance(monotone, bool)):
            raise TypeError(f"symmetric and monotone must be True or False, got {symmetric!r:.30} and {monotone!r:.30}")
        if panels is not None and not (isinstance(panels, int) and 2 <= panels <= _MOST_PANELS):
            raise ValueError(f"panels must be an integer in [2, {_MOST_PANELS}], got {panels!r:.60}")
        try:
            self.probability = as_pytree(probability)
        except ValueError as error:
            raise ValueError(str(error).replace("a potential must", "a probability must")) from error
        hints = _KINKS.convert(kinks).ravel() if is_traced(kinks) else at_once(lambda: _KINKS.convert(kinks).ravel())
        switches, laid = Switches(self.probability), None
        room = Room.of(switches, hints.size)
        count = (panels or max(12, 6 * room.centres, room.kinks + 4)) + _blind_stops(switches).size
        if (numbers := values_of((self.probability, hints))) is not None:
            places, edges, centres, faults = at_once(_examine, *numbers)
            _refuse(faults, symmetric=symmetric, monotone=monotone)
            room, count = Room(max(room.kinks, places.size), max(room.centres, centres)), max(count, edges.size + 1)
            if not jax.tree.leaves(self.probability):  # it never changes, so it needs no spare room
                laid, symmetric = (jnp.asarray(places), jnp.asarray(edges)), bool(np.isnan(faults["asymmetric"]))
        self.kinks, self.centres, self.declared = hints, room.centres, (symmetric, monotone)
        self.places, self.edges = laid or _locate(self.probability, hints, room, count)[:2]

    def located(self) -> "Teacher":
        if not jax.tree.leaves(self.probability):
            return self
        found = _locate(self.probability, self.kinks, Room(self.places.size, self.centres), self.edges.size + 1)
        return eqx.tree_at(lambda own: (own.places, own.edges), self, found[:2])

    def in_range(self) -> Array:
        """Whether the scan finds no fault. It is repeated here, as the numbers may have been replaced."""
        faults = _faults(*freeze((self._chance, self.edges, self.places)))
        waived = {"asymmetric": not self.symmetric, "falling": not self.monotone, "changes": True}
        places = jnp.stack([place for name, place in faults.items() if not waived.get(name)])
        return jnp.all(jnp.isnan(places)) & jnp.all(_KINKS.holds(self.kinks))

    @property
    def _chance(self) -> Elementwise:
        return Elementwise(self.probability)

    @property
    def symmetric(self) -> bool:
        return self.declared[0]

    @property
    def monotone(self) -> bool | None:
        return self.declared[1] or None

    def likelihood(self, label: int, mean: Array, variance: Array) -> Array:
        return _likelihood(self, label, jnp.asarray(mean), jnp.asarray(variance))

    def evidence(self, mean: Array, variance: Array) -> Array:
        return jnp.log(self.likelihood(1, mean, variance) + _evidence_floor(self._chance))

    def tail_evidence(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        return self.evidence(mean, variance), self.likelihood(1, mean, variance) > 1e7 * _EVIDENCE_FLOOR

    def steps(self, variance: Array) -> list[Step]:
        left, right = panel_ends(*freeze((self.edges, self.places)))
        widths = jnp.where(right - left > 1e-12, (right - left) / 4, FARTHEST)
        smooth = Step((left + right) / 2, jnp.sqrt(variance + widths**2))
        return [smooth, Step(self.places, jnp.sqrt(variance))] if self.places.size else [smooth]

    def evidence_steps(self, variance: Array) -> list[Step]:
        if not self.places.size:
            return self.steps(variance)
        below, above = (
            freeze(self._chance(self.places.clip(max=FARTHEST) + jnp.array([[-1e-12], [1e-12]]))) + _EVIDENCE_FLOOR
        )
        rise = jnp.log(above / below)
        bend = knee(Step(self.places, jnp.sqrt(variance)), -jnp.abs(rise) - 1e-9)
        return [
            *self.steps(variance),
            Step(jnp.where(rise > 0, bend.centre, 2 * self.places - bend.centre), bend.width),
        ]

    def noiseless(self) -> AbstractTeacher:
        return _Noiseless(*_label_changes(self), self.symmetric)

    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        return jnp.where(jax.random.uniform(key, field.shape) < self._chance(field), 1.0, -1.0)


@eqx.filter_jit
def _locate(probability: Callable[[Array], Array], hints: Array, room: Room, panels: int) -> tuple[Array, Array, Array]:
    """The kinks with their derivatives, the other edges, which are NaN if room ran out, and the centres."""
    chance, sift = Elementwise(freeze(probability)), not jax.tree.leaves(probability)
    found = find_kinks(probability, -FARTHEST, FARTHEST, room=room, hints=hints, inspected=chance, sift=sift)
    return found.places, jnp.where(found.complete, lay_panels(chance, freeze(found), panels), jnp.nan), found.centres


def _examine(probability: Callable[[Array], Array], hints: Array) -> tuple[np.ndarray, np.ndarray, int, dict[str, Any]]:
    """For known numbers: the kinks and edges that P needs, how many narrow features it has, and its faults."""
    room = Room(max(MOST_KINKS, hints.size), MOST_CENTRES)
    places, edges, centres = jax.device_get(_locate(probability, hints, room, _MOST_PANELS))
    places, needed = places[places < FAR], max(int(np.sum(edges < FARTHEST)), 1)
    # Sizes are rounded up, so that few programs serve all numbers.
    padded = jnp.asarray(np.pad(places, (0, -places.size % 8), constant_values=FAR))
    faults = jax.device_get(_faults(Elementwise(probability), edges[: needed + -needed % 16], padded))
    changes = int(faults["changes"])
    faults["oscillating"] = 0.0 if changes > _MOST_PANELS else np.nan
    return places, edges[: max(needed, changes - 1)], int(np.sum(centres < FAR)), faults


def _refuse(faults: dict[str, Any], *, symmetric: bool, monotone: bool) -> None:
    waived = {"asymmetric": not symmetric, "falling": not monotone}
    for name, complaint in _COMPLAINTS.items():
        if not (waived.get(name) or np.isnan(faults[name])):
            raise ValueError(f"the teacher's probability {complaint.format(round(float(faults[name]), 4) + 0.0)}")


@eqx.filter_jit
def _likelihood(teacher: Teacher, label: int, mean: Array, variance: Array) -> Array:
    fields, weights = smoothing_rule(teacher.edges, teacher.places, mean, variance)
    chances = teacher._chance(fields)
    return jnp.sum(weights * (chances if label > 0 else 1 - chances), axis=(-2, -1))


@eqx.filter_custom_jvp
def _evidence_floor(chance: Elementwise) -> Array:
    """The floor under P. A slope in a number that lifts P off 0 would depend on that floor, and so is NaN."""
    return jnp.float64(_EVIDENCE_FLOOR)


@_evidence_floor.def_jvp
def _evidence_floor_jvp(primals: tuple[Elementwise], tangents: tuple[Any]) -> tuple[Array, Array]:
    varied, floor = Variation(freeze(primals[0]), tangents[0]), _evidence_floor(*primals)

    def impossible(moved: dict[int, Array]) -> Array:
        values = varied.at(moved)(_PROBES)
        return jnp.sum(jnp.where(values < 100 * _EVIDENCE_FLOOR, values, 0.0))

    lifts = jax.jacfwd(impossible)(varied.leaves) if varied.leaves else {}
    terms = (jnp.sum(spoil_change(varied.changes[i], jnp.abs(lift) > 1e-7)) for i, lift in lifts.items())
    return floor, sum(terms, jnp.zeros_like(floor))


def _likelier_is_plus(chance: Elementwise, field: Array) -> Array:
    """The likelier label, where a tie goes to the field's sign."""
    lead = chance(field) - 0.5
    return jnp.where(jnp.abs(lead) < 3e-16, field > 0, lead > 0)


def _scan_labels(chance: Elementwise, edges: Array, kinks: Array) -> tuple[Array, Array]:
    """Rising fields, and whether the likelier label at each is +1."""
    rows = scan_points(edges, kinks)
    fields = jnp.where(jnp.isnan(rows), lax.cummax(jnp.nan_to_num(rows[:, -1], nan=-FARTHEST))[:, None], rows).ravel()
    return fields, _likelier_is_plus(chance, fields)


@eqx.filter_jit
def _label_changes(teacher: Teacher) -> tuple[Array, Array]:
    """Where the likelier label changes, padded with far fields, and that label before the first change."""
    frozen, chance = freeze(teacher), teacher._chance
    fields, plus = _scan_labels(frozen._chance, frozen.edges, frozen.places)
    # A monotone P that rests at 1/2 can still change thrice, by the rule for ties.
    room = 3 if teacher.monotone else teacher.edges.size + 1
    index = first_true(jnp.diff(plus), room)
    places = bisect(lambda u: _likelier_is_plus(frozen._chance, u) == plus[index], fields[index], fields[index + 1])[1]
    on_kink = jnp.abs(places[:, None] - frozen.places) < 1e-12
    crosses = (index >= 0) & ~on_kink.any(axis=1) & (jnp.abs(frozen._chance.derivative(places)) > 1e-12)
    moving = implicit_elementwise(lambda u: jnp.where(crosses, chance(u) - 0.5, u - places), places)
    for column, kink in zip(on_kink.T, teacher.places, strict=True):
        moving = jnp.where(column, kink, moving)
    return jnp.where(index >= 0, moving, 10 * FARTHEST), plus[0]


class _Noiseless(AbstractTeacher):
    """A teacher without noise, whose label changes at some rising fields."""

    places: Array
    starts_plus: Array
    odd: bool = eqx.field(static=True)

    @property
    def symmetric(self) -> bool:
        return self.odd

    def likelihood(self, label: int, mean: Array, variance: Array) -> Array:
        far = jnp.full(1, 20 * FARTHEST)
        ends = (jnp.concatenate([-far, self.places, far]) - mean[..., None]) / jnp.sqrt(variance)
        plus = (jnp.arange(self.places.size + 1) % 2 == 0) == self.starts_plus
        return jnp.sum(jnp.where(plus == (label > 0), normal_mass(ends[..., :-1], ends[..., 1:]), 0.0), axis=-1)

    def steps(self, variance: Array) -> list[Step]:
        return [Step(self.places, jnp.sqrt(variance))]

    def noiseless(self) -> AbstractTeacher:
        return self

    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        return jnp.where((jnp.searchsorted(self.places, field) % 2 == 0) == self.starts_plus, 1.0, -1.0)


FARTHEST = 12.5
"""No Gaussian average of the theory gives weight to a field beyond this."""

_DEGREE = 32
_NODES = 20
_REACH, _WINDOW = 9.01, (-3.003, 3.003)  # the ends of a smoothing, and its own edges, in standard deviations
_LENGTHS = np.geomspace(1e-4, 2 * FARTHEST, 60)
_TOLERANCES = np.array([2e-12, 1e-8])  # on P, and on the change that its slope gives over half a panel
_NARROW = 0.1
_COARSE, _DENSE = 2 * _DEGREE + 1, 2049


@functools.cache
def _projection(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points in [0, 1] with both ends, so that no jump hides between panels; and orthonormal polynomials on them."""
    points = -np.cos(np.linspace(0, np.pi, count))
    return (1 + points) / 2, np.linalg.qr(chebvander(points, _DEGREE))[0]


def _nudge(field: Array) -> Array:
    return 1e-14 * (1 + jnp.abs(field))


def _points(left: Array, right: Array, count: int) -> Array:
    """They stay just inside, since an end may be a kink."""
    low, high = (left + _nudge(left))[..., None], (right - _nudge(right))[..., None]
    return low + (high - low) * _projection(count)[0]


def _roughness(chance: Elementwise, left: Array, right: Array, count: int) -> Array:
    """At each point of each panel, how far P or its slope is from a polynomial, in units of what is allowed."""
    points, basis, length = _points(left, right, count), _projection(count)[1], (right - left)[..., None]
    values = jnp.stack([chance(points) / _TOLERANCES[0], chance.derivative(points) * length / (2 * _TOLERANCES[1])])
    return jnp.where(length > 1e-12, jnp.abs(values - values @ basis @ basis.T).max(axis=0), 0.0)


def _blind_stops(switches: Switches) -> np.ndarray:
    """Edges that keep the points of the scan within 0.001 of each other, if P's program cannot be read whole."""
    return np.arange(-6.47, 6.6, 1.3) if switches.tally.unread else np.zeros(0)


def lay_panels(chance: Elementwise, found: Kinks, count: int) -> Array:
    """The edges between `count` panels, besides the kinks. Each is as long as it can be, and spare ones are empty."""
    # A panel ends at a narrow feature, where its points are dense enough to see it.
    kinks, blind = found.places, _blind_stops(Switches(chance.function))
    stops = jnp.concatenate([kinks, blind, jnp.where(found.widths < _NARROW, found.centres, FARTHEST)])

    def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, laid, edges = state
        rights = jnp.minimum(left + _LENGTHS, jnp.min(jnp.where(stops > left, stops, FARTHEST), initial=FARTHEST))
        smooth = _roughness(chance, jnp.full_like(rights, left), rights, _COARSE).max(axis=-1) < 0.25
        right = rights[jnp.maximum(jnp.argmin(jnp.append(smooth, False)) - 1, 0)]
        # The kinks are left out, as they move.
        own = ~jnp.any(right == kinks)
        return right, laid + own, jnp.where(own & (np.arange(count - 1) == laid), right, edges)

    start = (jnp.float64(-FARTHEST), jnp.int32(0), jnp.full(count - 1, FARTHEST, jnp.float64))
    return loop(lambda state: (state[0] < FARTHEST) & (state[1] < count - 1), advance, start)[2]


def panel_ends(edges: Array, kinks: Array) -> tuple[Array, Array]:
    """The left and right ends of all the panels."""
    ends = sort(jnp.concatenate([jnp.array([-FARTHEST, FARTHEST]), edges, kinks.clip(-FARTHEST, FARTHEST)]))
    return ends[:-1], ends[1:]


def scan_points(edges: Array, kinks: Array) -> Array:
    """Rising fields that resolve P, with a row for each panel. That of an empty one is NaN."""
    left, right = panel_ends(edges, kinks)
    return jnp.where((right - left)[:, None] > 1e-12, _points(left, right, _DENSE), jnp.nan)


@eqx.filter_jit
def _faults(chance: Elementwise, edges: Array, kinks: Array) -> dict[str, Array]:
    """A field at which each thing is wrong, or NaN; and how often the likelier label `changes`.

    The grid is thirty times denser than the one that laid the panels.
    """
    fields = scan_points(edges, kinks)
    values, slopes = chance(fields), chance.derivative(fields)

    def nearest(wrong: Array) -> Array:
        wrong &= ~jnp.isnan(fields)
        return jnp.where(wrong.any(), fields.ravel()[jnp.argmin(jnp.where(wrong, jnp.abs(fields), jnp.inf))], jnp.nan)

    roughness = _roughness(chance, *panel_ends(edges, kinks), _DENSE)
    # Each value is compared with the one before, its panel's first, and the earlier panels' greatest. A running maximum
    # over the whole scan would be too long an array for a printed kernel.
    known = jnp.where(jnp.isnan(values + fields), 0.0, values)
    earlier = jnp.maximum(jnp.pad(lax.cummax(known.max(axis=1))[:-1], (1, 0)), known[:, 0])
    highest = jnp.maximum(earlier[:, None], jnp.pad(known[:, :-1], ((0, 0), (1, 0))))
    changes = jnp.count_nonzero(jnp.diff(_scan_labels(chance, edges, kinks)[1]))
    return {
        "undefined": nearest(~jnp.isfinite(values + slopes)),
        "outside": nearest(jnp.abs(values - 0.5) > 0.5 + 1e-13),
        "rough": nearest(roughness > jnp.maximum(1, 0.99 * roughness.max())),
        "asymmetric": nearest(jnp.abs(values + chance(-fields) - 1) > 1e-11),
        "falling": nearest(values < highest - 1e-11),
        "oscillating": jnp.where(changes > edges.size + 1, 0.0, jnp.nan),
        "crowded": jnp.where(jnp.isnan(edges[0]), 0.0, jnp.nan),
        "changes": changes,
    }


def _insert(edge: float, ends: Array, pieces: Array) -> tuple[Array, Array]:
    """Put an edge among rising ends. `pieces` numbers the stretch of P that each interval between them lies in."""
    index, place = jnp.arange(ends.shape[-1] + 1), jnp.sum(ends[..., :-1] <= edge, axis=-1, keepdims=True)

    def opened(values: Array, index: Array) -> Array:
        before, after = jnp.concatenate([values, values[..., -1:]], -1), jnp.concatenate([values[..., :1], values], -1)
        return jnp.where(index < place, before, after)

    return jnp.where(index == place, edge, opened(ends, index)), opened(pieces, index[:-1])


def smoothing_rule(edges: Array, kinks: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
    """Fields u and weights w along two new axes, with Σ w P(u) = ∫Dz P(mean + √variance · z).

    The nodes are fixed in z, so derivatives fall on P and not on the Gaussian, whose own would cancel as the
    variance vanishes. Only the edges on kinks move.
    """
    mean, width = mean[..., None], jnp.sqrt(variance)[..., None]
    places = jnp.concatenate([jnp.array([-1e100]), lax.stop_gradient(edges), kinks, jnp.array([1e100])])
    order = ascending(places)
    places, moves = places[order], (order > edges.size) & (order <= edges.size + kinks.size)
    ends = (places - mean) / width
    moves &= jnp.abs(ends) < _REACH
    ends = (jnp.where(moves, places, 0.0) - mean) / width, lax.stop_gradient(ends.clip(-_REACH, _REACH))
    ends = jnp.where(moves, *ends)
    pieces = jnp.broadcast_to(jnp.arange(places.size - 1), ends[..., 1:].shape)
    for edge in _WINDOW:
        ends, pieces = _insert(edge, ends, pieces)
    points, weights = gauss_legendre(_NODES, ends[..., :-1], ends[..., 1:])
    fields = mean[..., None] + width[..., None] * points
    if kinks.size:  # rounding must not carry the nodes of a sliver across its kink
        low, high = (places + _nudge(places))[pieces], (places - _nudge(places))[pieces + 1]
        fields += lax.stop_gradient(jnp.clip(fields, low[..., None], high[..., None]) - fields)
    return fields, weights * normal_density(points)
