"""Every peak of a profile, found by walking along it.

A profile is a function of one unknown, the place, with two more unknowns solved for at each place. The walk follows
its slope, and never steps much further than the slope's tangent puts the next zero. So it also finds a peak that lies
close to a valley, as one does near a spinodal, where Newton's method from a fixed start would pass over both.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxreplica._backend.control import barrier, choose, loop
from jaxreplica.saddle.bracketed import Bracket, take_step
from jaxreplica.saddle.linear import Vector, solve_linear

_MOST_EVALUATIONS = 600
_MOST_POLISHES = 8
_PATIENCE = 30  # evaluations at one place
_ON_PROFILE = 0.15
_AT_PEAK = 3e-3


class Reading(NamedTuple):
    """What the equations say at a point: the place, then the two inner unknowns.

    Attributes:
        residual: A number with the sign of the profile's slope, then the inner equations. These fall as their own
            unknowns grow, the last being nested in the other.
        room: How far the place is from where the walk should end. It is negative past there.
        notes: Numbers to keep with a peak.
    """

    residual: Vector
    room: Array
    notes: Vector


class Peaks(NamedTuple):
    """The result of a walk.

    Attributes:
        points: One row for each peak, and NaN in those that are left over.
        notes: Their notes.
        rising: Whether the profile was still rising where the walk ended.
        complete: Whether the walk got there, and had a row for every peak.
    """

    points: Array
    notes: Array
    rising: Array
    complete: Array


class _Foothold(NamedTuple):
    point: Vector
    tangent: Vector
    rise: Array  # the profile's slope, in the direction of the walk
    bend: Array  # the derivative of that in the place
    room: Array


class _Walk(NamedTuple):
    point: Vector
    side: Array  # the direction; 0 until the first foothold shows which way is up
    last: _Foothold  # the furthest one; its rise is NaN until there is one
    around: Vector  # the places before and after the peak that is being polished
    polishes: Array  # 0 while walking
    votes: Array  # how many evaluations at this place had a positive slope, and how many a negative one
    outer: Bracket
    inner: Bracket
    peaks: Array
    filled: Array
    spent: Array
    ended: Array


def _towards(foothold: _Foothold, place: Array) -> Vector:
    move = foothold.tangent * (place - foothold.point[0])
    return foothold.point + jnp.where(np.arange(3) == 0, move, jnp.clip(move, -3.0, 3.0))


def _advance(walk: _Walk, read: Callable[[Vector], Reading], stride: Callable[[Array], Array]) -> _Walk:
    def residual(point: Vector) -> tuple[Vector, Reading]:
        reading = read(point)
        return reading.residual, reading

    jacobian, (value, room, notes) = barrier(jax.jacfwd(residual, has_aux=True)(walk.point))
    step = take_step(walk.point[1:], value[1:], jacobian[1:, 1:], walk.outer, walk.inner, swapped=False)
    tangent = jnp.concatenate([jnp.ones(1), -solve_linear(jacobian[1:, 1:], jacobian[1:, 0])])
    slope = value[0] + jnp.sum(jacobian[0, 1:] * step.newton)
    side = jnp.where(walk.side == 0, jnp.where(slope < 0, -1.0, 1.0), walk.side)
    here = _Foothold(
        walk.point + jnp.concatenate([jnp.zeros(1), step.newton]),
        tangent,
        side * slope,
        side * jnp.sum(jacobian[0] * tangent),
        room,
    )
    size, place, polishing = jnp.max(jnp.abs(step.newton)), walk.point[0], walk.polishes > 0
    finite = jnp.isfinite(jnp.sum(value) + jnp.sum(jacobian))
    # The correction is linear, so the sign of the rise is trusted only above the square of its size.
    near = jnp.where(polishing, _AT_PEAK, jnp.clip(jnp.sqrt(jnp.abs(here.rise)), _AT_PEAK, _ON_PROFILE))
    stands = finite & step.falling & (size < near)
    # The inner equations may have rival roots and settle on none. That is no obstacle if all agree on the slope's sign.
    votes = walk.votes + jnp.stack([value[0] > 0, value[0] < 0])
    agreed = ~stands & ~polishing & finite & (jnp.max(votes) >= _PATIENCE) & (jnp.min(votes) == 0)
    along = jnp.array([1.0, 0.0, 0.0])
    passed = _Foothold(jnp.where(along > 0, place, walk.last.point), along, side * value[0], jnp.float64(0.0), room)
    here, stands = choose(agreed, passed, here), stands | agreed

    crossed = ~polishing & (walk.last.rise > 0) & (here.rise <= 0)
    around = jnp.where(polishing, walk.around, walk.last.point[0])
    around = jnp.where(jnp.stack([here.rise > 0, here.rise <= 0]), place, around)
    zero = place - here.rise / here.bend
    inside = (zero - around[0]) * (zero - around[1]) <= 0
    zero = jnp.where(inside, zero, jnp.mean(around))
    closing = polishing | crossed
    found = closing & ((jnp.maximum(jnp.abs(zero - place), size) < _AT_PEAK) | (walk.polishes >= _MOST_POLISHES))
    row = jnp.concatenate([_towards(here, zero), notes])

    last = choose(polishing, walk.last, here)
    longest, ahead = stride(last.point[0]), -side * last.rise / last.bend
    length = jnp.where((ahead > 0) & (ahead < longest), jnp.minimum(1.03 * ahead + longest / 100, longest), longest)
    length = jnp.minimum(length, jnp.maximum(last.room, 0.0) + longest / 10)
    goes_on = found | ~closing
    moved = _Walk(
        point=jnp.where(goes_on, _towards(last, last.point[0] + side * length), row[:3]),
        side=side,
        last=last,
        around=around,
        polishes=jnp.where(goes_on, 0, walk.polishes + 1),
        votes=jnp.zeros(2, jnp.int32),
        outer=Bracket.unknown(),
        inner=Bracket.unknown(),
        peaks=jnp.where((found & (np.arange(len(walk.peaks)) == walk.filled))[:, None], row, walk.peaks),
        filled=walk.filled + found,
        spent=walk.spent,
        ended=goes_on & (last.room <= 0),
    )
    # A bracket that closes without a root has been misled by the inner equation's other root.
    closed = jnp.minimum(step.outer.high - step.outer.low, step.inner.high - step.inner.low) < 1e-4
    outer, inner = choose(finite & ~closed, (step.outer, step.inner), (Bracket.unknown(), Bracket.unknown()))
    point = walk.point + jnp.concatenate([jnp.zeros(1), step.safe])
    point = jnp.where(finite & jnp.isfinite(jnp.sum(point)), point, (walk.point + walk.last.point) / 2)
    return choose(stands, moved, walk._replace(point=point, votes=votes, outer=outer, inner=inner))._replace(
        spent=walk.spent + 1
    )


def find_peaks(
    read: Callable[[Vector], Reading],
    start: Vector,
    side: ArrayLike,
    stride: Callable[[Array], Array],
    *,
    most: int,
    notes: int,
    wanted: ArrayLike = True,
    stop_when_full: bool = False,
) -> Peaks:
    """Walk along a profile, without derivatives.

    Args:
        read: The equations at a point.
        start: The first place, and a rough guess of the inner unknowns there.
        side: 1 to walk towards greater places, −1 towards smaller ones, and 0 uphill.
        stride: The longest step from a place. The slope should be nearly a parabola over that distance.
        most: The room for peaks.
        notes: How many notes a reading has.
        wanted: If false, no work is done and nothing is found.
        stop_when_full: Whether the walk ends with the last peak that it has room for.
    """
    nan, zero = jnp.float64(jnp.nan), jnp.int32(0)
    walk = _Walk(
        point=start,
        side=jnp.float64(side),
        last=_Foothold(jnp.where(np.arange(3) == 0, start, 0.0), jnp.zeros(3), nan, nan, nan),
        around=jnp.zeros(2),
        polishes=zero,
        votes=jnp.zeros(2, jnp.int32),
        outer=Bracket.unknown(),
        inner=Bracket.unknown(),
        peaks=jnp.full((most, 3 + notes), nan),
        filled=zero,
        spent=zero,
        ended=jnp.logical_not(wanted),
    )
    walk = loop(
        lambda walk: ~walk.ended & (walk.spent < _MOST_EVALUATIONS) & ~(stop_when_full & (walk.filled == most)),
        lambda walk: _advance(walk, read, stride),
        walk,
    )
    return Peaks(walk.peaks[:, :3], walk.peaks[:, 3:], walk.last.rise > 0, walk.ended & (walk.filled <= most))


def climb(
    read: Callable[[Vector], Reading], start: Vector, stride: Callable[[Array], Array], *, wanted: ArrayLike = True
) -> Vector:
    """The first peak uphill from a start, or NaN. The readings have no notes."""
    return find_peaks(read, start, 0.0, stride, most=1, notes=0, wanted=wanted, stop_when_full=True).points[0]
