"""Holding back the pieces of a grid until a second stage has solved their flagged points.

A flagged point may cost a thousand others. So the flagged points of several pieces are gathered and shared out anew,
and only finished pieces go on to be stored.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from jaxreplica.sweeps.problem import FLAG, Fields

Receiver = Callable[[range, Fields], None]
Advance = Callable[[int, bool], None]
"""Is told of a number of finished points, and whether the second stage is at work."""
Refiner = Callable[[np.ndarray, Fields, Receiver], None]
"""Solves the points with these numbers and first fields, and hands on each finished run of that list."""

_MOST_HELD = 2**18  # points, flagged or not


def part_of(fields: Fields, points: range) -> Fields:
    """Views of the fields at consecutive points."""
    return {name: values[points.start : points.stop] for name, values in fields.items()}


@contextmanager
def second_stage(refine: Refiner, enough: Callable[[], int], receive: Receiver, advance: Advance) -> Iterator[Receiver]:
    """A receiver of the first stage's pieces. By the end of the block, all of them have gone on to `receive`.

    Those that are held are refined once they have `enough` flagged points to keep all workers busy.
    """
    held: list[tuple[range, Fields, np.ndarray]] = []

    def release() -> None:
        numbers = np.concatenate([points.start + flagged for points, _, flagged in held])
        gathered = {name: np.concatenate([fields[name][flagged] for _, fields, flagged in held]) for name in held[0][1]}

        def take(run: range, refined: Fields) -> None:
            for name, values in part_of(gathered, run).items():
                values[:] = refined[name]
            advance(len(run), True)

        advance(0, True)
        refine(numbers, gathered, take)
        start = 0
        for points, fields, flagged in held:
            for name, values in fields.items():
                values[flagged] = gathered[name][start : start + flagged.size]
            start += flagged.size
            receive(points, fields)
        held.clear()

    def put(points: range, fields: Fields) -> None:
        flagged = np.flatnonzero(fields.pop(FLAG, False))
        advance(len(points) - flagged.size, False)
        if not flagged.size:
            return receive(points, fields)
        held.append((points, fields, flagged))
        if sum(one[2].size for one in held) >= enough() or sum(len(one[0]) for one in held) >= _MOST_HELD:
            release()

    yield put
    if held:
        release()
