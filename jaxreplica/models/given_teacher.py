"""A teacher from a user's P(+1 | u) alone."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxreplica.models.chances import FARTHEST, Faults, find_faults, lay_panels, panel_ends, scan_points, smoothing_rule
from jaxreplica.models.parameters import Parameter, require_double_precision
from jaxreplica.models.teachers import AbstractTeacher
from jaxreplica.numerics import Step
from jaxreplica.numerics.bracketing import implicit_elementwise
from jaxreplica.numerics.elementwise import Elementwise, as_pytree, is_traced
from jaxreplica.numerics.guards import freeze
from jaxreplica.numerics.masses import normal_mass
from jaxreplica.numerics.ordering import first_true
from jaxreplica.numerics.quadrature import knee

_KINKS = Parameter("kinks", "")
_LEAST_CHANCE = 1e-14  # what the Bayes rule grants a label that cannot occur
_MOST_PANELS = 200
_COMPLAINTS = {
    "undefined": "or its slope is NaN or infinite at u = {:.4g}: write it with stable functions, as jax.nn.sigmoid is",
    "outside": "lies outside [0, 1] at u = {:.4g}",
    "rough": "has a kink, a jump or a very sharp step near u = {:.4g}: list its exact place in kinks=, or if it is "
    "smooth there raise panels=",
    "lopsided": "is declared symmetric, but P(u) + P(−u) is not 1 at u = {:.4g}",
    "falling": "is declared monotone, but falls at u = {:.4g}",
    "restless": "crosses 1/2 more often than there are panels: raise panels=",
}


class Teacher(AbstractTeacher):
    """Labels ±1 from any probability P(+1 | u) of the teacher's field u. It works with every rule and weight space.

    The generalization error is measured against the likelier label, and against sign(u) where both are as likely.

    Args:
        probability: P(+1 | u), as a JAX function of one number or an Equinox module. Its numbers can be
            differentiated. One that moves a kink must be the same traced number in `kinks`.
        kinks: Every u at which P, its slope or its curvature jumps. Smooth steps are found by a scan.
        symmetric: Declares that P(−u) = 1 − P(u). That halves the work, and `bayes` and `optimal` need it.
        monotone: Declares that P never falls, which spares the search for several states.
        panels: Room for the pieces into which the scan cuts P. The default holds about two sharp steps.

    Raises:
        ValueError: If P is NaN, outside [0, 1], not as declared, or too rough for its panels. For a traced P the
            solver gives the status `INVALID_PARAMETER` instead.
    """

    probability: Callable[[Array], Array]
    kinks: Array
    edges: Array
    declared: tuple[bool, bool] = eqx.field(static=True)

    def __init__(
        self,
        probability: Callable[[Array], Array],
        *,
        kinks: ArrayLike | Sequence[ArrayLike] = (),
        symmetric: bool = False,
        monotone: bool = False,
        panels: int = 12,
    ) -> None:
        require_double_precision()
        if not callable(probability):
            raise TypeError(f"a teacher needs a function P(+1 | u) of the field, got {probability!r:.60}")
        if not (isinstance(symmetric, bool) and isinstance(monotone, bool)):
            raise TypeError(f"symmetric and monotone must be True or False, got {symmetric!r:.30} and {monotone!r:.30}")
        if not isinstance(panels, int) or not 2 <= panels <= _MOST_PANELS:
            raise ValueError(f"panels must be an integer in [2, {_MOST_PANELS}], got {panels!r:.60}")
        try:
            self.probability = as_pytree(probability)
        except ValueError as error:
            raise ValueError(str(error).replace("a potential must", "a probability must")) from error
        self.kinks, self.declared = _KINKS.convert(kinks).ravel(), (symmetric, monotone)
        self.edges = _lay_panels(*freeze((Elementwise(self.probability), self.kinks)), panels)

    def __check_init__(self) -> None:
        if is_traced(self.edges):
            return
        faults = _faults(self)
        for name, complaint in _COMPLAINTS.items():
            if not jnp.isnan(place := faults.get(name, jnp.nan)):
                raise ValueError(f"the teacher's probability {complaint.format(round(float(place), 4) + 0.0)}")

    def in_range(self) -> Array:
        """Whether the scan finds no fault. It is repeated here, as the numbers may have been replaced."""
        return jnp.all(jnp.isnan(jnp.stack(list(_faults(freeze(self)).values())))) & jnp.all(_KINKS.holds(self.kinks))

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
        return jnp.log(self.likelihood(1, mean, variance) + _LEAST_CHANCE)

    def steps(self, variance: Array) -> list[Step]:
        left, right = panel_ends(*freeze((self.edges, self.kinks)))
        widths = jnp.where(right - left > 1e-12, (right - left) / 4, FARTHEST)
        smooth = Step((left + right) / 2, jnp.sqrt(variance + widths**2))
        return [smooth, Step(self.kinks, jnp.sqrt(variance))] if self.kinks.size else [smooth]

    def evidence_steps(self, variance: Array) -> list[Step]:
        if not self.kinks.size:
            return self.steps(variance)
        below, above = freeze(self._chance(self.kinks + jnp.array([[-1e-12], [1e-12]]))) + _LEAST_CHANCE
        rise = jnp.log(above / below)
        bend = knee(Step(self.kinks, jnp.sqrt(variance)), -jnp.abs(rise) - 1e-9)
        return [*self.steps(variance), Step(jnp.where(rise > 0, bend.centre, 2 * self.kinks - bend.centre), bend.width)]

    def noiseless(self) -> AbstractTeacher:
        return _Switching(*_switches(self), self.symmetric)

    def sample(self, key: PRNGKeyArray, field: Array) -> Array:
        return jnp.where(jax.random.uniform(key, field.shape) < self._chance(field), 1.0, -1.0)


_lay_panels = eqx.filter_jit(lay_panels)


@eqx.filter_jit
def _likelihood(teacher: Teacher, label: int, mean: Array, variance: Array) -> Array:
    fields, weights = smoothing_rule(teacher.edges, teacher.kinks, mean, variance)
    chances = teacher._chance(fields)
    return jnp.sum(weights * (chances if label > 0 else 1 - chances), axis=(-2, -1))


def _says_plus(chance: Elementwise, field: Array) -> Array:
    """The likelier label, where a tie goes to the field's sign."""
    lead = chance(field) - 0.5
    return jnp.where(jnp.abs(lead) < 3e-16, field > 0, lead > 0)


def _scan_labels(teacher: Teacher) -> tuple[Array, Array]:
    """Rising fields, and whether the likelier label at each is +1."""
    fields = lax.cummax(jnp.nan_to_num(scan_points(teacher.edges, teacher.kinks), nan=-FARTHEST))
    return fields, _says_plus(teacher._chance, fields)


@eqx.filter_jit
def _faults(teacher: Teacher) -> dict[str, Array]:
    found: Faults = find_faults(teacher._chance, teacher.edges, teacher.kinks)
    restless = jnp.count_nonzero(jnp.diff(_scan_labels(teacher)[1])) > teacher.edges.size + 1
    waived = {"lopsided": not teacher.symmetric, "falling": not teacher.monotone}
    faults = found._asdict() | {"restless": jnp.where(restless, 0.0, jnp.nan)}
    return {name: place for name, place in faults.items() if not waived.get(name)}


@eqx.filter_jit
def _switches(teacher: Teacher) -> tuple[Array, Array]:
    """Where the likelier label changes, padded with far fields, and that label before the first change."""
    frozen, chance = freeze(teacher), teacher._chance
    fields, plus = _scan_labels(frozen)
    # A monotone P that rests at 1/2 can still change thrice, by the rule for ties.
    room = 3 if teacher.monotone else teacher.edges.size + 1
    index = first_true(jnp.diff(plus), room)

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        before = _says_plus(frozen._chance, middle) == plus[index]
        return jnp.where(before, middle, ends[0]), jnp.where(before, ends[1], middle)

    places = lax.fori_loop(0, 60, halve, (fields[index], fields[index + 1]))[1]
    on_kink = jnp.abs(places[:, None] - frozen.kinks) < 1e-12
    crosses = (index >= 0) & ~on_kink.any(axis=1) & (jnp.abs(frozen._chance.derivative(places)) > 1e-12)
    moving = implicit_elementwise(lambda u: jnp.where(crosses, chance(u) - 0.5, u - places), places)
    for column, kink in zip(on_kink.T, teacher.kinks, strict=True):
        moving = jnp.where(column, kink, moving)
    return jnp.where(index >= 0, moving, 10 * FARTHEST), plus[0]


class _Switching(AbstractTeacher):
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
