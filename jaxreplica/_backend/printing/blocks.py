"""C++ text in nested blocks. Each expression is named once, in the outermost block that it may stand in."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxreplica._backend.printing.dataflow import SHORT, SMALL, UnprintableError

_MOST_NAMES = 300_000


@dataclass(eq=False, repr=False)
class Block:
    """The lines between two braces.

    Attributes:
        known: The name of each expression that has been printed here.
        own_bytes: The size of its arrays.
        inner_bytes: The most that the arrays of one inner block take.
    """

    depth: int
    lines: list[str] = field(default_factory=list)
    known: dict[tuple[str, str], "Name"] = field(default_factory=dict)
    own_bytes: int = 0
    inner_bytes: int = 0


class Name(NamedTuple):
    """A variable or a literal, the block within which it may be read, and its value if that is known."""

    text: str
    block: Block
    number: float | None = None

    def __str__(self) -> str:
        return self.text


Coordinate = int | Name
Index = tuple[Coordinate, ...]


class Blocks:
    """A file under way.

    Attributes:
        file: What stands outside all functions.
        setup: The body of a function that runs once, and computes all that is the same for every point.
        point: The body of the function of one point.
        stack: The blocks that are open, from the file inwards.
    """

    def __init__(self) -> None:
        self.file, self.setup, self.point = Block(0), Block(1), Block(1)
        self.stack = [self.file, self.point]
        self._numbers = itertools.count()

    def is_open(self, block: Block) -> bool:
        return block.depth < len(self.stack) and self.stack[block.depth] is block

    def fresh(self) -> str:
        """An identifier that is not yet in use."""
        if (number := next(self._numbers)) > _MOST_NAMES:
            raise UnprintableError(f"more than {_MOST_NAMES:,} operations")
        return f"v{number}"

    def write(self, line: str) -> None:
        self.stack[-1].lines.append(line)

    def let(self, kind: str, form: str, *operands: Coordinate, within: Block | None = None) -> Name:
        """A constant for the `form` filled with the operands. It is never put outside the block `within`."""
        block = within or self.stack[1]
        for operand in operands:
            if not isinstance(operand, int) and operand.block.depth > block.depth:
                block = operand.block
        key = (kind, form.format(*operands))
        for outer in self.stack[: block.depth + 1]:
            if key in outer.known:
                return outer.known[key]
        name = block.known[key] = Name(self.fresh(), block)
        block.lines.append(f"const {kind} {name} = {key[1]};")
        return name

    @contextmanager
    def opened(self, header: str) -> Iterator[Block]:
        """Write into a new inner block. It joins its parent when it ends, after all that was hoisted out of it."""
        parent, block = self.stack[-1], Block(len(self.stack))
        self.stack.append(block)
        yield block
        self.stack.pop()
        parent.lines += [header + " {", *block.lines, "}"]
        parent.inner_bytes = max(parent.inner_bytes, block.own_bytes + block.inner_bytes)

    @contextmanager
    def back_in(self, block: Block) -> Iterator[None]:
        """Write into an outer block, or into the set-up, and then go on where we were."""
        before, self.stack = self.stack, [*self.stack[: block.depth], block]
        yield
        self.stack = before

    def each(self, shape: Sequence[int], visit: Callable[[Index], None]) -> None:
        """Visit every index in C order, with loops over the long axes of a large shape."""
        spare = math.prod(shape) if math.prod(shape) <= SMALL else SHORT

        def descend(index: Index, spare: int) -> None:
            if len(index) == len(shape):
                visit(index)
            elif (length := shape[len(index)]) <= max(spare, 1):
                for coordinate in range(length):
                    descend((*index, coordinate), spare // length)
            else:
                counter = self.fresh()
                with self.opened(f"ROLLED for (int {counter} = 0; {counter} < {length}; {counter}++)") as block:
                    descend((*index, Name(counter, block)), spare)

        descend((), spare)

    def affine(self, coordinate: Coordinate, factor: int, offset: Coordinate = 0) -> Coordinate:
        """coordinate · factor + offset."""
        if isinstance(coordinate, int):
            if isinstance(offset, int):
                return coordinate * factor + offset
            coordinate, factor, offset = offset, 1, coordinate * factor
        if factor == 1 and offset == 0:
            return coordinate
        return self.let("auto", "{0} * {1} + {2}", coordinate, factor, offset)

    def flat(self, index: Index, shape: Sequence[int]) -> Coordinate:
        """The place of an index in C order."""
        place: Coordinate = 0
        for coordinate, length in zip(index, shape, strict=True):
            place = self.affine(place, length, coordinate)
        return place

    def divided(self, coordinate: Coordinate, divisor: int) -> tuple[Coordinate, Coordinate]:
        """The quotient and remainder of a coordinate that is not negative."""
        if isinstance(coordinate, int):
            return divmod(coordinate, divisor)
        if divisor == 1:
            return coordinate, 0
        return self.let("auto", "{0} / {1}", coordinate, divisor), self.let("auto", "{0} % {1}", coordinate, divisor)

    def clamped(self, coordinate: Coordinate, last: int) -> Coordinate:
        """The nearest coordinate from 0 to `last`."""
        if not isinstance(coordinate, int):
            if coordinate.number is None and last > 0:
                return self.let("auto", "{0} < 0 ? 0 : {0} > {1} ? {1} : {0}", coordinate, last)
            coordinate = int(coordinate.number or 0)
        return min(max(coordinate, 0), last)
