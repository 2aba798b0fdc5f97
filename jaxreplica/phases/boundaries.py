"""`transitions` along any one parameter, and `phase_boundaries` in the plane of any two."""

import dataclasses
import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxreplica._backend.progress import progress_bar, waiting
from jaxreplica.models import Model
from jaxreplica.phases.cuts import SYMMETRIC, Mark, borders
from jaxreplica.phases.events import SIDES, Transition
from jaxreplica.phases.landscape import explore, warn_of
from jaxreplica.phases.lines import Line
from jaxreplica.phases.planes import Family
from jaxreplica.phases.strips import RESOLUTION, Diagram, Piece, Strip
from jaxreplica.phases.tabulation import NO_EVENT, origin_of
from jaxreplica.results import make_dataset

_TOGETHER = 3 * RESOLUTION  # the distance within which ends meet, as a share of each side of the plane
_MOST_BETWEEN = 500
_PLAIN = (SYMMETRIC, "ordinary")
_BESIDE_JUMP = ["poor generalization", "good generalization"]


def _warn(name: str, doubts: Iterable[tuple[float, str]]) -> str:
    """Warn the caller of the public function of each reason, with the values of a parameter at which it arose."""
    values = defaultdict(list)
    for value, reason in doubts:
        values[reason].append(value)
    text = "; ".join(f"{reason}, for {name} in [{min(at):.6g}, {max(at):.6g}]" for reason, at in values.items())
    if text:
        warnings.warn(f"transitions may be missing: {text}", RuntimeWarning, stacklevel=3)
    return text


def transitions(
    what: Model | str | Callable[..., Model], alpha: tuple[float, float] | None = None, /, **parameters: Any
) -> list[Transition]:
    """The phase transitions along α or any other parameter, in order, each located by root finding.

    Write `transitions(model, (1, 10))` for a range of α, or `transitions("gibbs", alpha=5, temperature=(0, 1))`.

    Args:
        what: A model. With keywords, a preset's name or a function from keywords to a model.
        alpha: For a model, the range (low, high).
        **parameters: `alpha` and the others. One is a range (low, high), and the rest are single values.

    Warns:
        RuntimeWarning: If part of the range could not be settled. The message says where and why.

    Raises:
        ValueError: If there is not exactly one range, or it is not a rising pair of allowed values.
        ArithmeticError: If the equations cannot be followed at all.
    """
    if parameters:
        family = Family.of(what, parameters | ({} if alpha is None else {"alpha": alpha}), 1)
        ((name, *ends),) = family.axes
        if name != "alpha":
            with waiting("compiling and following the solutions"):
                cut = family.cut()
            _warn(name, [(doubt.low, doubt.reason) for doubt in cut.doubts])
            return [
                Transition(
                    kind=mark.kind,
                    alpha=family.fixed["alpha"],
                    parameter=name,
                    value=family.value(mark.position),
                    precision=mark.precision,
                    **dict(zip(SIDES, mark.numbers[1:].tolist(), strict=False)),
                )
                for mark in cut.marks
            ]
        what, alpha = family.model(), (ends[0], ends[1])
    landscape = explore(what, alpha)  # pyright: ignore[reportArgumentType]
    warn_of(landscape.doubts)
    return landscape.events


def _heights(family: Family, piece: Piece) -> np.ndarray:
    """Enough of them that a straight line between two points, in the parameters' own units, keeps the tolerance."""
    (line, low, high), (across, along) = piece, family.axes
    solved, heights = sorted({low, high, *(height for height in line.heights if low < height < high)}), [low]
    for ends in itertools.pairwise(solved):
        three = np.linspace(*ends, 3)
        levels, values = along.value(three), family.value(np.array([line.position(height) for height in three]))
        size = values[1] if across.name == "alpha" or across.logarithmic else across.high - across.low
        bend = abs(np.interp(levels[1], levels[::2], values[::2]) - values[1]) / size
        heights += np.linspace(*ends, 2 + min(int(2 * math.sqrt(bend / line.tolerance)), _MOST_BETWEEN))[1:].tolist()
    return np.array(heights)


def _joined(pieces: Iterable[Piece]) -> list[list[Piece]]:
    """Chains of pieces of one kind and sense, each of which begins where the last one ends."""
    chains: list[list[Piece]] = []
    for piece in sorted(pieces, key=lambda piece: piece.low):
        for chain in chains:
            line, _, end = chain[-1]
            close = max(abs(piece.low - end), abs(piece.line.position(piece.low) - line.position(end))) < _TOGETHER
            if close and line.seed[:2] == piece.line.seed[:2] and piece.high > end > chain[-1].low:
                chain.append(piece._replace(low=max(piece.low, end + 1e-12)))
                break
        else:
            chains.append([piece])
    return chains


def _landmark(window: tuple[float, float], curves: list[tuple[Mark, np.ndarray]], end: np.ndarray) -> str:
    """What happens at the end of one of some curves. Each has rows that begin with a height and a position."""
    (left, right), (height, position) = window, end[:2]
    near = _TOGETHER * (right - left)
    if not (RESOLUTION < height < 1 - RESOLUTION and left + near / 100 < position < right - near / 100):
        return "edge"
    ending, passing = [], False
    for seed, rows in curves:
        if (np.abs(rows[[0, -1], :2] - end[:2]) < [_TOGETHER, near]).all(1).any():
            ending.append(seed)
        else:
            passing |= abs(np.interp(height, *rows.T[:2], left=np.inf, right=np.inf) - position) < near / 10
    kinds = sorted(seed.kind for seed in ending)
    if len({seed.sense for seed in ending if seed.kind == "spinodal"}) > 1:
        return "critical point" if "first-order" in kinds else "cusp"
    if kinds[:2] == ["first-order"] * 2 and (passing or len(kinds) == 3):
        return "triple point"
    if passing or len(set(kinds)) > 1:
        return "meeting point"
    return "end point" if len(kinds) == 1 else NO_EVENT


class _Region(NamedTuple):
    """A phase within a strip, between two lines or the window's edges."""

    strip: Strip
    sides: tuple[Line | None, Line | None]
    name: str

    def span(self, height: float, window: tuple[float, float]) -> list[float]:
        return [edge if line is None else line.position(height) for line, edge in zip(self.sides, window, strict=True)]


def _regions(strip: Strip) -> list[_Region]:
    """A phase that has no name of its own is named after the jumps and capacities beside it."""
    kept = borders(strip.marks)
    names: list[set[str]] = [set() for _ in strip.phases]
    for index, mark in enumerate(strip.marks[border] for border in kept):
        *_, below, above = mark.numbers[:5]
        if mark.kind == "first-order":
            pair = _BESIDE_JUMP[:: 1 if below > above else -1]
        elif mark.kind == "capacity":
            pair = ["examples fit", "examples do not fit"][:: -1 if mark.sense[1:] == (True,) else 1]
        else:
            continue
        for side, name in enumerate(pair):
            names[index + side].add(name)
    lines = itertools.pairwise([None, *(strip.lines[border] for border in kept), None])
    return [
        _Region(strip, sides, (min(own) if len(own) == 1 else "intermediate") if own and phase in _PLAIN else phase)
        for sides, phase, own in zip(lines, strip.phases, names, strict=True)
    ]


def _named_regions(diagram: Diagram) -> list[_Region]:
    """Where a line has left the window, the phase beside it keeps its name. Past a critical point, two are one."""
    rows = [_regions(strip) for strip in diagram.strips]
    plain = {id(row): [phase in _PLAIN for phase in row[0].strip.phases] for row in rows}
    for order, (own_end, its_end) in ((rows, ("low", "high")), (rows[::-1], ("high", "low"))):
        for before, row in itertools.pairwise(order):
            for index, region in enumerate(row):
                left, right = region.span(getattr(region.strip, own_end), diagram.window)
                spans = [other.span(getattr(other.strip, its_end), diagram.window) for other in before]
                touching = {
                    other.name
                    for other, (start, end), alike in zip(before, spans, plain[id(before)], strict=True)
                    if alike and min(right, end) - max(left, start) > _TOGETHER
                }
                if region.name in _PLAIN and touching >= set(_BESIDE_JUMP):
                    row[index] = region._replace(name="smooth crossover")
                elif region.name in _PLAIN and len(touching) == 1:
                    row[index] = region._replace(name=touching.pop())
    return [region for row in rows for region in row]


def phase_boundaries(
    what: str | Callable[..., Model], /, *, tolerance: float = 1e-6, progress: bool = True, **parameters: Any
) -> xr.Dataset:
    """The lines of a phase diagram in any two parameters, by continuation, and the points where they meet or end.

    Args:
        what: A preset's name, or a function from keywords to a model.
        tolerance: The most by which linear interpolation in the second parameter should miss the first. It is relative
            for α and for a range that spans a factor of 30, and otherwise a share of the range. A line that comes from
            the theory of broken symmetry is held to 1e-4.
        progress: Whether a long run shows a progress bar at a terminal.
        **parameters: `alpha` and the others. Two are ranges (low, high), and the rest are single values. If α is a
            range, it counts as the first.

    Returns:
        The two parameters, the `kind` and the overlaps and errors on both sides, as in a `Transition`, over the
        dimension `point`. `line` numbers the lines, along each of which the second parameter rises. At a line's two
        ends, `landmark` is "edge", "critical point", "cusp", "triple point", "meeting point" or "end point". It is
        "none" elsewhere, and where a line only turns back.

    Warns:
        RuntimeWarning: If part of the plane could not be settled. The attribute `doubts` repeats the message.

    Raises:
        ValueError: If there are not exactly two ranges, a name is unknown, or a value is not allowed.
    """
    if not (isinstance(tolerance, int | float) and 1e-8 <= tolerance <= 1e-3):
        raise ValueError(f"tolerance must be a number in [1e-08, 0.001], got {tolerance!r}")
    if taken := set(parameters) & {*SIDES, "point", "line", "kind", "landmark"}:
        raise ValueError(f"{taken.pop()} is a name in the result, so it cannot name a parameter; rename it")
    family = Family.of(what, parameters, 2)
    with progress_bar(None, shown=progress, unit="cuts") as bar:
        diagram = dataclasses.replace(family, tick=bar.update).diagram(tolerance)
    (across, along), chains = family.axes, _joined(diagram.pieces())
    doubts = _warn(along.name, [(along.value(height), doubt.reason) for height, doubt in diagram.doubts])

    curves = [
        (chain[0].line.seed, np.array([[h, *one.line.at(h)[:5]] for one in chain for h in _heights(family, one)]))
        for chain in chains
    ]
    lines, landmarks = [], []
    for number, (_, rows) in enumerate(curves):
        lines += [number] * len(rows)
        ends = {index: _landmark(diagram.window, curves, rows[index]) for index in (0, len(rows) - 1)}
        landmarks += [ends.get(index, NO_EVENT) for index in range(len(rows))]
    heights, positions, *sides = np.concatenate([np.zeros((0, 6)), *(rows for _, rows in curves)]).T

    def number_of(line: Line | None, strip: Strip) -> int:
        middle = (strip.low + strip.high) / 2
        holding = (any(own is line and low < middle < high for own, low, high in chain) for chain in chains)
        return next(itertools.compress(itertools.count(), holding), -1)

    along_lines = {
        across.name: family.value(positions),
        along.name: along.value(heights),
        "line": np.array(lines, np.int32),
        "kind": np.array([curves[number][0].kind for number in lines], str),
    }
    regions = [
        [name, *along.value(np.array(strip[:2])).tolist(), *(number_of(line, strip) for line in beside)]
        for strip, beside, name in _named_regions(diagram)
    ]
    return make_dataset(
        dict(zip(SIDES, sides, strict=True)) | {"landmark": np.array(landmarks, str)},
        {"point": len(lines)},
        coords={name: ("point", values) for name, values in along_lines.items()} | family.fixed,
        attrs=origin_of(what)
        | {
            "content": "boundaries",
            "plane": [list(axis) for axis in family.axes],
            "regions": regions,
            "doubts": doubts,
        },
    )
