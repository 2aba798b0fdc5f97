"""The operations that only move numbers. None is carried out: each says where an entry of its result comes from."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreplica._backend.printing.blocks import Blocks, Coordinate, Index, Name
from jaxreplica._backend.printing.dataflow import Operation, UnprintableError, Value

Entry = tuple[Value, Index]
Read = Callable[[Value, Index], Name]


class Origin(NamedTuple):
    """An entry of the result is the first of these entries whose condition holds, or else the last."""

    entries: list[Entry]
    conditions: Sequence[Name] = ()


def _broadcast(operation: Operation, index: Index, blocks: Blocks, read: Read) -> Origin:
    array, axes = operation.operands[0], operation.attributes["broadcast_dimensions"]
    return Origin([(array, tuple(0 if n == 1 else index[axis] for axis, n in zip(axes, array.shape, strict=True)))])


def _transpose(operation: Operation, index: Index, blocks: Blocks, read: Read) -> Origin:
    order = list(operation.attributes["permutation"])
    return Origin([(operation.operands[0], tuple(index[order.index(axis)] for axis in range(len(order))))])


def _reshape(operation: Operation, index: Index, blocks: Blocks, read: Read) -> Origin:
    """Axes are matched in the shortest runs of equal size, so that most coordinates pass through as they are."""
    array, shape = operation.operands[0], operation.results[0].shape
    found: list[Coordinate] = []
    given = [(coordinate, length) for coordinate, length in zip(index, shape, strict=True) if length > 1]
    while len(found) < len(array.shape):
        run, taken = [array.shape[len(found)]], []
        while (have := math.prod(length for _, length in taken)) != math.prod(run):
            if have < math.prod(run):
                taken.append(given.pop(0))
            else:
                run.append(array.shape[len(found) + len(run)])
        place = blocks.flat(tuple(coordinate for coordinate, _ in taken), [length for _, length in taken])
        for axis in range(len(run)):
            coordinate, place = blocks.divided(place, math.prod(run[axis + 1 :]))
            found.append(coordinate)
    return Origin([(array, tuple(found))])


def _slice(operation: Operation, index: Index, blocks: Blocks, read: Read) -> Origin:
    steps = zip(index, operation.attributes["strides"], operation.attributes["start_indices"], strict=True)
    return Origin([(operation.operands[0], tuple(blocks.affine(*step) for step in steps))])


def _reverse(operation: Operation, index: Index, blocks: Blocks, read: Read) -> Origin:
    array, axes = operation.operands[0], list(operation.attributes["dimensions"])
    moved = (blocks.affine(one, -1, array.shape[axis] - 1) if axis in axes else one for axis, one in enumerate(index))
    return Origin([(array, tuple(moved))])


def _starts(starts: Sequence[Value], array: Value, part: Value, blocks: Blocks, read: Read) -> list[Coordinate]:
    ends = zip(starts, array.shape, part.shape, strict=True)
    return [blocks.clamped(read(start, ()), whole - length) for start, whole, length in ends]


def _dynamic_slice(operation: Operation, index: Index, blocks: Blocks, read: Read) -> Origin:
    array, *starts = operation.operands
    corner = _starts(starts, array, operation.results[0], blocks, read)
    return Origin([(array, tuple(blocks.affine(one, 1, start) for one, start in zip(index, corner, strict=True)))])


def _inside(array: Value, index: Index, strides: Sequence[int], otherwise: Entry, blocks: Blocks) -> Origin:
    """The entry of an array whose entries lie `strides` apart, if the index meets one."""
    condition, found = None, []
    for coordinate, stride, length in zip(index, strides, array.shape, strict=True):
        last = (length - 1) * stride
        if isinstance(coordinate, int) or not length:
            if not length or coordinate not in range(0, last + 1, stride):
                return Origin([otherwise])
        else:
            form = f"{{0}} >= 0 && {{0}} <= {last}" + f" && {{0}} % {stride} == 0" * (stride > 1)
            meets = blocks.let("bool", form, coordinate)
            condition = meets if condition is None else blocks.let("bool", "{0} && {1}", condition, meets)
        found.append(blocks.divided(blocks.clamped(coordinate, last), stride)[0])
    entry = (array, tuple(found))
    return Origin([entry]) if condition is None else Origin([entry, otherwise], [condition])


def _dynamic_update_slice(operation: Operation, index: Index, blocks: Blocks, read: Read) -> Origin:
    array, part, *starts = operation.operands
    corner = _starts(starts, array, part, blocks, read)
    moved = tuple(blocks.affine(start, -1, one) for one, start in zip(index, corner, strict=True))
    return _inside(part, moved, [1] * len(index), (array, index), blocks)


def _pad(operation: Operation, index: Index, blocks: Blocks, read: Read) -> Origin:
    (array, filling), lows = operation.operands, operation.attributes["edge_padding_low"]
    moved = tuple(blocks.affine(one, 1, -low) for one, low in zip(index, lows, strict=True))
    return _inside(array, moved, [gap + 1 for gap in operation.attributes["interior_padding"]], (filling, ()), blocks)


def _windows(operation: Operation, index: Index, blocks: Blocks, read: Read) -> Origin:
    array, filling = operation.operands
    rank = len(array.shape)
    strides, dilations, gaps = (
        list(operation.attributes.get(name, [1] * rank))
        for name in ("window_strides", "window_dilations", "base_dilations")
    )
    lows = np.broadcast_to(np.asarray(operation.attributes.get("padding", 0)), (rank, 2))[:, 0].tolist()
    moved = tuple(
        blocks.affine(index[axis], strides[axis], blocks.affine(index[rank + axis], dilations[axis], -lows[axis]))
        for axis in range(rank)
    )
    return _inside(array, moved, gaps, (filling, ()), blocks)


def _concatenate(operation: Operation, index: Index, blocks: Blocks, read: Read) -> Origin:
    axis, start = operation.attributes["dimension"].value, 0
    coordinate, entries, conditions = index[axis], [], []
    for part in operation.operands:
        end = start + part.shape[axis]
        if coordinate in range(start, end) if isinstance(coordinate, int) else end > start:
            own = blocks.clamped(blocks.affine(coordinate, 1, -start), part.shape[axis] - 1)
            entries.append((part, (*index[:axis], own, *index[axis + 1 :])))
            if not isinstance(coordinate, int):
                conditions.append(blocks.let("bool", "{0} < {1}", coordinate, end))
        start = end
    return Origin(entries, conditions[:-1])


class Addressing(NamedTuple):
    """How a gather or a scatter relates the index of a part to one of the whole array, in StableHLO's terms."""

    window_axes: list[int]
    collapsed: list[int]
    batching: list[int]
    starts_batching: list[int]
    start_map: list[int]
    vector_axis: int

    @staticmethod
    def of(operation: Operation) -> "Addressing":
        from jax.extend.mlir.dialects import stablehlo

        if operation.name == "gather":
            numbers: Any = stablehlo.GatherDimensionNumbers(operation.attributes["dimension_numbers"])
            names = "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims start_index_map"
        else:
            numbers = stablehlo.ScatterDimensionNumbers(operation.attributes["scatter_dimension_numbers"])
            names = (
                "update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims "
                "scattered_dims_to_operand_dims"
            )
        return Addressing._make(getattr(numbers, name) for name in (*names.split(), "index_vector_dim"))

    def locate(self, index: Index, array: Value, starts: Value, read: Read) -> list[tuple[Coordinate, Coordinate]]:
        """For each axis of the whole array, the start of the window and the offset within it."""
        batch = [one for axis, one in enumerate(index) if axis not in self.window_axes]
        offsets, found = (index[axis] for axis in self.window_axes), []

        def row(entry: int) -> Index:
            whole = (*batch[: self.vector_axis], entry, *batch[self.vector_axis :])
            return whole[: len(starts.shape)]

        for axis in range(len(array.shape)):
            if axis in self.batching:
                found.append((0, row(0)[self.starts_batching[self.batching.index(axis)]]))
            else:
                start = read(starts, row(self.start_map.index(axis))) if axis in self.start_map else 0
                found.append((start, 0 if axis in self.collapsed else next(offsets)))
        return found


def _gather(operation: Operation, index: Index, blocks: Blocks, read: Read) -> Origin:
    array, starts = operation.operands
    places = Addressing.of(operation).locate(index, array, starts, read)
    axes = zip(places, array.shape, operation.attributes["slice_sizes"], strict=True)
    moved = (blocks.affine(blocks.clamped(start, whole - size), 1, offset) for (start, offset), whole, size in axes)
    return Origin([(array, tuple(moved))])


VIEWS = {
    "broadcast_in_dim": _broadcast,
    "dynamic_slice": _dynamic_slice,
    "reshape": _reshape,
    "reverse": _reverse,
    "slice": _slice,
    "transpose": _transpose,
    "windows": _windows,
}
"""The operations that cost no more than arithmetic on an index, so that storing their results would gain nothing."""
_ORIGINS = VIEWS | {
    "concatenate": _concatenate,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "pad": _pad,
}


def origin(operation: Operation, index: Index, blocks: Blocks, read: Read) -> Origin:
    """Where this entry of an operation's result comes from. `read` gives the entries of the arrays of starts."""
    if operation.name not in _ORIGINS:
        raise UnprintableError(f"the operation {operation.name}")
    return _ORIGINS[operation.name](operation, index, blocks, read)
