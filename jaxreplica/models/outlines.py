"""What must be known of a user's potential before a solve is compiled, and the scan that fills in the rest."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from jaxreplica._backend.staleness import generation
from jaxreplica._backend.switches import Switches, at_once
from jaxreplica.numerics.elementwise import Elementwise, values_of
from jaxreplica.numerics.guards import freeze
from jaxreplica.numerics.kinks import FAR, MOST_CENTRES, MOST_KINKS, Kinks, Room, find_kinks
from jaxreplica.numerics.survey import Survey, survey

Function = Callable[[Array], Array]

MOST_SPLITS = 16

_SEARCHED = 1e5  # kinks are looked for up to this stability
_MOST_GUESSED_SPLITS = 8
_MOST_CUT = 3  # so many narrow features get panels of their own in a thermal average
_GENTLE = 0.6  # a convex feature that is wider needs none


class Outline(NamedTuple):
    """The room that a potential needs, and what it surely is.

    Attributes:
        kinks: Room for kinks, jumps and walls.
        centres: Room for narrow smooth features.
        splits: Room for troughs of a negative V″.
        peaks: Room for peaks of V″.
        cut: How many of the features need panels of their own at T > 0.
        walled: Whether V may be infinite somewhere.
        convex: Whether it is surely convex.
        monotone: Whether it surely never rises, or never falls.
        falls_for_ever: Whether it surely has no least value.
    """

    kinks: int
    centres: int
    splits: int
    peaks: int
    cut: int
    walled: bool
    convex: bool
    monotone: bool
    falls_for_ever: bool


_AMPLE = Outline(MOST_KINKS, MOST_CENTRES, MOST_SPLITS, MOST_CENTRES, 0, True, False, False, False)


def locate(function: Function, hints: Array, outline: Outline) -> Kinks:
    """A potential's kinks and narrow features, with the derivatives of the kinks."""
    return find_kinks(
        function,
        -_SEARCHED,
        _SEARCHED,
        room=Room(outline.kinks, outline.centres),
        hints=hints,
        inspected=Elementwise(freeze(function)),
        sift=not jax.tree.leaves(function),
    )


@eqx.filter_jit
def scan(function: Function, hints: Array, beyond: Array, outline: Outline) -> Survey:
    """The survey of a potential whose numbers have no derivatives."""
    return survey(Elementwise(function), locate(function, hints, outline), outline.splits, outline.peaks, beyond)


def _ample_scan(function: Function, hints: Any, beyond: Any) -> Survey:
    room = _AMPLE._replace(kinks=max(MOST_KINKS, np.size(hints)))
    # Padding gives every pair of places one program.
    return jax.device_get(at_once(scan, function, np.asarray(hints, float), np.resize([*beyond, 0.0], 2), room))


def _needs(found: Survey) -> Outline:
    kinks, centres, splits, peaks = (
        int(np.sum(np.asarray(places) < FAR)) for places in (found.kinks, found.centres, found.splits, found.peaks)
    )
    narrow = int(np.sum(np.asarray(found.widths[:centres]) < _GENTLE)) if found.convex else centres
    facts = (found.walled, found.convex, found.monotone, np.isnan(found.least[0]))
    return Outline(kinks, centres, max(splits, int(found.bent)), peaks, min(narrow, _MOST_CUT), *map(bool, facts))


@functools.lru_cache(maxsize=256)
def _fixed_survey(
    structure: Any, hints: tuple[float, ...], beyond: tuple[float, ...], _: int
) -> tuple[Outline, Survey]:
    found = _ample_scan(structure.unflatten([]), hints, beyond)
    outline = _needs(found)
    return outline, found.trimmed(*outline[:4])


def fixed_survey(function: Function, hints: tuple[float, ...], beyond: tuple[float, ...]) -> tuple[Outline, Survey]:
    """For a function without numbers of its own. It never changes, so it is scanned once, outside every solve."""
    return _fixed_survey(jax.tree.structure(function), hints, beyond, generation())


def guess_outline(function: Function, hints: int, bends: int | None, falls_for_ever: bool) -> Outline:
    """From the form of the function's program and a user's hints, so that new numbers need no new compilation."""
    switches = Switches(function)
    kinks, centres = Room.of(switches)
    # A concave stretch may hold more than one trough.
    least, most = (2, _MOST_GUESSED_SPLITS) if bends is None else (bends, min(2 * bends, MOST_SPLITS))
    kinks, splits = max(kinks, hints), max(least, min(switches.tally.troughs, most)) if switches.tally.curves else 0
    convex, cut = not (kinks or splits), min(centres, _MOST_CUT) if splits else 0
    return Outline(
        kinks, centres, splits, max(centres, 1), cut, kinks > 0, convex, convex and falls_for_ever, falls_for_ever
    )


def confirm_outline(
    outline: Outline, function: Function, hints: Array, beyond: tuple[float, ...]
) -> tuple[Outline, Any]:
    """The outline, widened until it holds the function with its present numbers, and their survey if they are known."""
    if (numbers := values_of((function, hints))) is None:
        return outline, None
    found = _ample_scan(*numbers, beyond=beyond)
    needs = _needs(found)
    kinks, centres, splits = map(max, outline[:3], needs[:3])
    convex = outline.convex and not (kinks or splits)
    return outline._replace(
        kinks=kinks,
        centres=centres,
        splits=splits,
        cut=min(centres, _MOST_CUT) if splits else 0,
        walled=kinks > 0,
        convex=convex,
        monotone=outline.monotone and convex and needs.monotone,
        # Smooth functions keep the hint: one whose minimum matters after all gets a status.
        falls_for_ever=outline.falls_for_ever and (needs.falls_for_ever or not needs.kinks),
    ), found


def refuse_faults(found: Survey) -> None:
    """Raise ValueError for a potential that no solve can use."""
    if not np.isnan(undefined := found.faults.undefined):
        raise ValueError(
            f"the potential or its slope is NaN or -inf at stability {float(undefined):.3g}: "
            "where a stability is forbidden, return jnp.inf"
        )
    if found.faults.unbounded:
        raise ValueError("the potential falls faster than a parabola, so the cost is unbounded below: flatten its tail")
    if found.faults.crowded:
        raise ValueError(
            f"the potential has more than {MOST_KINKS} kinks, or more than {MOST_CENTRES} very narrow features: "
            "write it with fewer"
        )
