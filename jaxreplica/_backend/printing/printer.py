"""From the graph of a function to the text of its kernel.

Nothing is printed until a result asks for it, and then only the entry that it asks for. So small arrays dissolve into
registers, and operations on a large one fuse into the loop that reduces it. Arrays are stored only where a loop, a
branch or a reduction ends, or where their entries would be computed too often.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxreplica._backend.control import OWN_SHARE
from jaxreplica._backend.printing.arithmetic import form_of, is_elementwise, kind_of, literal
from jaxreplica._backend.printing.blocks import Block, Blocks, Index, Name
from jaxreplica._backend.printing.dataflow import SMALL, Operation, Region, UnprintableError, Value, read
from jaxreplica._backend.printing.indexing import VIEWS, Addressing, Entry, origin

# A GPU sets this aside for every thread that it can hold, which on a large card is a quarter of a million.
_MOST_BYTES = 2**16
_MOST_REPEATS = 24
_LONGEST_STORED = 1024
_LONGEST_CONSTANT = 2**16

Recipe = tuple[Sequence[Entry], Callable[[list[Name]], Name]]
"""The entries that an entry needs, and how to make it from them."""


class _Printer:
    def __init__(self, main: Region, statements: Sequence[Operation]) -> None:
        self.blocks = Blocks()
        self._homes = {main: self.blocks.point}
        self._arrays: dict[Value, Name] = {}
        self._names: dict[Entry, Name] = {}
        self._repeats: Counter[Value] = Counter()
        self._storing: set[Value] = set()
        self._spare_bytes = _MOST_BYTES // 8  # for arrays that are stored only to spare repeats
        self._siblings: defaultdict[Hashable, list[Operation]] = defaultdict(list)
        for operation in statements:
            if operation.name == "reduce":
                self._siblings[_loop_of(operation)].append(operation)
        position, *tables = main.arguments
        self._names[position, ()] = Name("position", self.blocks.point)
        for place, table in enumerate(tables):
            self._arrays[table] = self._pointer(f"const {kind_of(table.dtype)}", place)
        found = [self.entry(result, index) for result in main.results for index in np.ndindex(*result.shape)][::-1]
        targets = [self._pointer(kind_of(one.dtype), len(tables) + k) for k, one in enumerate(main.results)]
        with self.blocks.opened("if (team.lane == 0)"):
            for target, result in zip(targets, main.results, strict=True):
                for place in range(result.size):
                    self.blocks.write(f"{target}[position * {result.size} + {place}] = {found.pop()};")

    def _pointer(self, kind: str, place: int) -> Name:
        return self.blocks.let("auto", f"({kind} *)call.buffers[{place}]")

    def entry(self, value: Value, index: Index) -> Name:
        """The name of one entry. Chains of operations are too long for Python's own stack."""
        waiting: list[tuple[Entry, Recipe | None]] = [((value, index), None)]
        found: list[Name] = []
        while waiting:
            entry, recipe = waiting.pop()
            if recipe is not None:
                first = len(found) - len(recipe[0])
                found[first:] = [recipe[1](found[first:])]
                self._names[entry] = found[-1]
            elif entry in self._names and self.blocks.is_open(self._names[entry].block):
                found.append(self._names[entry])
            else:
                recipe = self._recipe(*entry)
                waiting += [(entry, recipe), *((needed, None) for needed in reversed(recipe[0]))]
        return found[0]

    def _home(self, value: Value) -> Block:
        """The block of a value's region, or that of the set-up if it is a constant that the set-up needs."""
        block = self._homes.get(value.region)
        return block if block and self.blocks.is_open(block) else self.blocks.stack[1]

    def _recipe(self, value: Value, index: Index) -> Recipe:
        operation, home, kind, let = value.operation, self._home(value), kind_of(value.dtype), self.blocks.let
        if operation and value not in self._arrays:
            if operation.name == "constant":
                return (), lambda _: self._constant(value, operation, index)
            too_long = value.size > _LONGEST_STORED and not operation.constant
            if too_long and operation.statement and operation.name == "reduce":
                return (), lambda _: self._totals([operation], index)[value]
            if operation.statement or self._is_worth_storing(value, operation, index):
                with self.blocks.back_in(self.blocks.setup if operation.constant else home):
                    self._statement(value, operation)
        if value in self._arrays or operation is None:
            return (), lambda _: let(
                kind, "{0}[{1}]", self._arrays[value], self.blocks.flat(index, value.shape), within=home
            )
        if is_elementwise(operation):
            needs = [(one, index if one.shape else ()) for one in operation.operands]
            return needs, lambda names: let(kind, form_of(operation, names), *names, within=home)
        if operation.name == "iota":
            return (), lambda _: self._iota(value, index[operation.attributes["iota_dimension"].value])
        if operation.name == OWN_SHARE:
            share = ("0", "1") if operation.attributes["alone"] else ("team.lane", "team.lanes")
            return (), lambda _: let(kind, share[value.place], within=home)
        if operation.name == "reduce":
            return self._unrolled_reduction(value, operation, index)
        entries, conditions = origin(operation, index, self.blocks, self.entry)
        if not conditions:
            return entries, lambda names: names[0]
        count = len(conditions)
        form = "".join(f"{{{k}}} ? {{{count + k}}} : " for k in range(count)) + f"{{{2 * count}}}"
        return entries, lambda names: let(kind, form, *conditions, *names, within=home)

    def _is_worth_storing(self, value: Value, operation: Operation, index: Index) -> bool:
        if operation.name in VIEWS or operation.name == "iota" or all(isinstance(one, int) for one in index):
            return False
        if value in self._storing:
            return False
        if value.size <= SMALL or operation.constant:
            return value.size <= _LONGEST_CONSTANT
        self._repeats[value] += 1
        if self._repeats[value] <= _MOST_REPEATS or (needed := value.size * value.dtype.itemsize) > self._spare_bytes:
            return False
        self._spare_bytes -= needed
        return True

    def _number(self, number: float, dtype: np.dtype) -> Name:
        return Name(literal(number, dtype), self.blocks.file, number)

    def _iota(self, value: Value, coordinate: int | Name) -> Name:
        if isinstance(coordinate, int):
            return self._number(coordinate, value.dtype)
        return self.blocks.let(kind_of(value.dtype), "{0}", coordinate)

    def _constant(self, value: Value, operation: Operation, index: Index) -> Name:
        given = operation.attributes["value"]
        if not isinstance(given, np.ndarray):
            one = given.is_splat or value.dtype == bool
            given = np.array([given[k] for k in range(1 if given.is_splat else value.size)] if one else given)
            given = operation.attributes["value"] = given.astype(value.dtype).ravel()
        place = 0 if given.size == 1 else self.blocks.flat(index, value.shape)
        if isinstance(place, int):
            return self._number(given.item(place), value.dtype)
        # The table holds bits, because neither ∞ nor NaN has a literal that may initialise it.
        bits = given.view(f"uint{8 * given.itemsize}")
        key, file = (bits.dtype.name, ", ".join(map(hex, bits.tolist()))), self.blocks.file
        if key not in file.known:
            file.known[key] = Name(self.blocks.fresh(), file)
            file.lines.append(f"GLOBAL const {key[0]} {file.known[key]}[] = {{{key[1]}}};")
        kind = kind_of(value.dtype)
        return self.blocks.let(
            kind, f"same_bits<{kind}>({{0}}[{{1}}])", file.known[key], place, within=self._home(value)
        )

    def _declare(self, value: Value) -> Name:
        """Room for a value in the present block. What the set-up computes is kept for all the points."""
        block = self.blocks.file if self.blocks.stack[-1] is self.blocks.setup else self.blocks.stack[-1]
        name = Name(self.blocks.fresh(), block)
        block.lines.append(f"{'GLOBAL ' * (not block.depth)}{kind_of(value.dtype)} {name}[{max(value.size, 1)}];")
        block.own_bytes += value.size * value.dtype.itemsize * (value.size > SMALL)
        return name

    def _fill(self, array: Name, value: Value) -> None:
        def store(index: Index) -> None:
            self.blocks.write(f"{array}[{self.blocks.flat(index, value.shape)}] = {self.entry(value, index)};")

        self.blocks.each(value.shape, store)

    def _copy(self, value: Value) -> Name:
        self._fill(array := self._declare(value), value)
        return array

    def _statement(self, value: Value, operation: Operation) -> None:
        """Print the block that stores this value, and with it the operation's other results."""
        if not operation.statement:
            # What it is made of has been repeated as often, but need not be stored as well.
            repeats, self._repeats = self._repeats, Counter()
            self._storing.add(value)
            self._arrays[value], self._repeats = self._copy(value), repeats
        elif operation.name == "reduce":
            self._reductions(self._siblings[_loop_of(operation)])
        else:
            {"while": self._loop, "case": self._branches, "scatter": self._scatter}[operation.name](operation)

    def _loop(self, operation: Operation) -> None:
        test, body = operation.regions
        state = {
            result.place: self._copy(operation.operands[result.place]) for result in operation.results if result.live
        }
        with self.blocks.opened("ROLLED for (;;)") as block:
            self._homes[test] = self._homes[body] = block
            for k, array in state.items():
                self._arrays[test.arguments[k]] = self._arrays[body.arguments[k]] = array._replace(block=block)
            self.blocks.write(f"if (!{self.entry(test.results[0], ())}) break;")
            following = {k: self._copy(body.results[k]) for k in state}
            for k, array in state.items():
                self.blocks.each(
                    [body.results[k].size],
                    lambda at, to=array, new=following[k]: self.blocks.write(f"{to}[{at[0]}] = {new}[{at[0]}];"),
                )
        self._arrays |= {operation.results[k]: array for k, array in state.items()}

    def _branches(self, operation: Operation) -> None:
        chosen, last = self.entry(operation.operands[0], ()), len(operation.regions) - 1
        arrays = {result: self._declare(result) for result in operation.results if result.live}
        for k, branch in enumerate(operation.regions):
            with self.blocks.opened(f"if ({chosen} == {k})" if k < last else f"if (uint32({chosen}) >= {k})") as block:
                self._homes[branch] = block
                for result, array in arrays.items():
                    self._fill(array, branch.results[result.place])
        self._arrays |= arrays

    def _scatter(self, operation: Operation) -> None:
        if len(operation.results) > 1:
            raise UnprintableError("a scatter into several arrays")
        (whole, starts, parts), addressing = operation.operands, Addressing.of(operation)
        array, windows = self._copy(whole), (parts.shape[axis] for axis in addressing.window_axes)
        sizes = [
            1 if axis in addressing.collapsed + addressing.batching else next(windows)
            for axis in range(len(whole.shape))
        ]

        def update(index: Index) -> None:
            places, new = addressing.locate(index, whole, starts, self.entry), self.entry(parts, index)
            ends = zip(places, whole.shape, sizes, strict=True)
            fits = " && ".join(f"{start} >= 0 && {start} <= {length - size}" for (start, _), length, size in ends)
            place = self.blocks.flat(
                tuple(self.blocks.affine(start, 1, offset) for start, offset in places), whole.shape
            )
            with self.blocks.opened(f"if ({fits or 'true'})") as block:
                old = self.blocks.let(kind_of(whole.dtype), "{0}[{1}]", array._replace(block=block), place)
                self.blocks.write(f"{array}[{place}] = {self._combine(operation, {0: old}, {0: new}, block)[0]};")

        self.blocks.each(parts.shape, update)
        self._arrays[operation.results[0]] = array

    def _combine(
        self, operation: Operation, old: dict[int, Name], new: dict[int, Name], home: Block
    ) -> dict[int, Name]:
        """One step of a reduction or a scatter, for the results with these numbers."""
        body, count = operation.regions[0], len(operation.results)
        names = {body.arguments[k]: name for k, name in old.items()}
        names |= {body.arguments[count + k]: name for k, name in new.items()}

        def compute(value: Value) -> Name:
            step = value.operation
            if value in names:
                return names[value]
            if step is None or step.constant or value.region is not body:
                return self.entry(value, (0,) * len(value.shape))
            if not is_elementwise(step) or value.shape:
                raise UnprintableError(f"the operation {step.name} within a {operation.name}")
            operands = [compute(operand) for operand in step.operands]
            names[value] = self.blocks.let(kind_of(value.dtype), form_of(step, operands), *operands, within=home)
            return names[value]

        return {k: compute(body.results[k]) for k in old}

    def _unrolled_reduction(self, value: Value, operation: Operation, index: Index) -> Recipe:
        live, count = [result.place for result in operation.results if result.live], len(operation.results)
        needs: list[Entry] = [(operation.operands[count + k], ()) for k in live]
        for inner in itertools.product(*map(range, operation.extent)):
            needs += [(operation.operands[k], _term(operation, index, inner)) for k in live]

        def fold(names: list[Name]) -> Name:
            total, *terms = (dict(zip(live, names[at:], strict=False)) for at in range(0, len(names), len(live)))
            if terms and _is_sum(operation) and all(start.number == 0 for start in total.values()):
                total = terms.pop(0)  # no compiler may drop the addition of 0, as that turns −0 into +0
            for term in terms:
                total = self._combine(operation, total, term, self._home(value))
            return total[value.place]

        return needs, fold

    def _totals(self, siblings: Sequence[Operation], index: Index) -> dict[Value, Name]:
        """One entry of each result of these reductions, by one loop in the present block."""
        totals: dict[Value, Name] = {}
        for one in siblings:
            for result in filter(lambda result: result.live, one.results):
                start = self.entry(one.operands[len(one.results) + result.place], ())
                totals[result] = Name(self.blocks.fresh(), self.blocks.stack[-1])
                self.blocks.write(f"{kind_of(result.dtype)} {totals[result]} = {start};")

        def step(inner: Index) -> None:
            with self.blocks.opened("") as block:
                found = {}
                for one in siblings:
                    live = [result for result in one.results if result.live]
                    new = {r.place: self.entry(one.operands[r.place], _term(one, index, inner)) for r in live}
                    old = {r.place: self.blocks.let(kind_of(r.dtype), totals[r].text, within=block) for r in live}
                    found |= {one.results[k]: name for k, name in self._combine(one, old, new, block).items()}
                for result, name in found.items():
                    self.blocks.write(f"{totals[result]} = {name};")

        self.blocks.each(siblings[0].extent, step)
        return totals

    def _reductions(self, siblings: Sequence[Operation]) -> None:
        """Reductions of one shape that do not need each other share a loop, and so all that their terms share."""
        arrays = {result: self._declare(result) for one in siblings for result in one.results if result.live}

        def store(index: Index) -> None:
            for result, total in self._totals(siblings, index).items():
                self.blocks.write(f"{arrays[result]}[{self.blocks.flat(index, result.shape)}] = {total};")

        self.blocks.each(siblings[0].results[0].shape, store)
        self._arrays |= arrays


def _loop_of(reduction: Operation) -> Hashable:
    result, axes = reduction.results[0], tuple(reduction.attributes["dimensions"])
    return result.region, reduction.level, reduction.constant, reduction.operands[0].shape, axes


def _term(reduction: Operation, outer: Index, inner: Index) -> Index:
    """The index of a reduction's operand, from those along the axes that it keeps and that it removes."""
    removed, kept = dict(zip(reduction.attributes["dimensions"], inner, strict=True)), iter(outer)
    return tuple(removed[axis] if axis in removed else next(kept) for axis in range(len(outer) + len(inner)))


def _is_sum(reduction: Operation) -> bool:
    body, count = reduction.regions[0], len(reduction.results)
    return all(
        result.operation and result.operation.name == "add" and result.operation.operands == body.arguments[k::count]
        for k, result in enumerate(body.results)
    )


def print_kernel(module: Any, tables: int) -> str:
    """The text of a kernel that calls a module's main function for each point.

    The function takes the point's position, and then so many `tables` that all the points share. Its results are small.
    The kernel takes a pointer to each table, and then to an array with a row of each result for every point.

    Raises:
        UnprintableError: The function has an operation that a kernel cannot hold, or is too big.
    """
    main, statements = read(module)
    if len(main.arguments) != 1 + tables:
        raise UnprintableError("constants that are passed as arguments")
    blocks = _Printer(main, statements).blocks
    if (needed := max(block.own_bytes + block.inner_bytes for block in (blocks.point, blocks.setup))) > _MOST_BYTES:
        raise UnprintableError(f"arrays of {needed:,} bytes for each point")
    return "\n".join(
        [
            f"#define BUFFERS {tables + len(main.results)}",
            Path(__file__).with_name("prelude.h").read_text("ascii"),
            *blocks.file.lines,
            "FUNCTION void compute_constants(const Team team) {",
            *blocks.setup.lines,
            "}",
            "FUNCTION void compute_point(const Call &call, const int64 position, const Team team) {",
            *blocks.point.lines,
            "}\n",
        ]
    )
