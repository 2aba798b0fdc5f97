"""A StableHLO module as a graph of values: calls are inlined, equal operations merged and unused values marked."""

import math
from collections import ChainMap
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxreplica._backend.control import OWN_SHARE

SMALL = 9
"""An array of up to this many numbers is printed number by number. A larger one is printed as loops."""
SHORT = 4
"""Along an axis up to this long, a large array is unrolled as well."""

_TYPES = {"i1": "bool", "f32": "float32", "f64": "float64"} | {
    f"{prefix}i{bits}": f"{prefix}int{bits}" for prefix in ("", "u") for bits in (8, 16, 32, 64)
}
_IDENTITIES = {"optimization_barrier", "sharding_constraint", "Sharding"}
_BRANCHING = {"while", "case", "scatter"}


class UnprintableError(Exception):
    """A program has an operation that a kernel cannot hold, or is too big for one."""


@dataclass(eq=False, repr=False)
class Region:
    """The body of a function, loop, branch or reduction.

    Attributes:
        parted: Whether it lies in a sum that the lanes share, so that they hold different numbers.
        captured: The values of the regions around it that it reads.
    """

    parted: bool = False
    arguments: list["Value"] = field(default_factory=list)
    results: list["Value"] = field(default_factory=list)
    captured: set["Value"] = field(default_factory=set)


@dataclass(eq=False, repr=False)
class Operation:
    """An operation, named without its dialect. A custom call is named after its target.

    Attributes:
        statement: Whether it is printed as a block that stores its results, and not as an expression for each entry.
        constant: Whether it depends on no argument.
        level: The most statements of its region on a path to it. Statements of one level do not need each other.
    """

    name: str
    operands: list["Value"]
    attributes: dict[str, Any]
    regions: list[Region]
    results: list["Value"] = field(default_factory=list)
    statement: bool = False
    constant: bool = False
    level: int = 0

    @property
    def extent(self) -> tuple[int, ...]:
        """The lengths of the axes that a reduction removes."""
        return tuple(self.operands[0].shape[axis] for axis in self.attributes["dimensions"])


@dataclass(eq=False, repr=False)
class Value:
    """An array: result number `place` of an operation, or else that argument of its region."""

    shape: tuple[int, ...]
    dtype: np.dtype
    region: Region
    operation: Operation | None = None
    place: int = 0
    live: bool = False
    needs: list["Value"] = field(default_factory=list)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def constant(self) -> bool:
        return self.operation is not None and self.operation.constant


Type = tuple[tuple[int, ...], np.dtype]


class _Reader:
    def __init__(self, module: Any) -> None:
        self.functions = {function.attributes["sym_name"].value: function for function in module.body.operations}
        self.statements: list[Operation] = []
        self.region = Region()
        self._known: ChainMap[Hashable, list[Value]] = ChainMap()
        self._types: dict[Any, Type] = {}

    def type_of(self, value: Any) -> Type:
        if (kind := value.type) not in self._types:
            if (name := str(getattr(kind, "element_type", kind))) not in _TYPES:
                raise UnprintableError(f"numbers of the type {name}")
            self._types[kind] = (tuple(kind.shape), np.dtype(_TYPES[name]))
        return self._types[kind]

    def block(self, block: Any, arguments: Sequence[Value], values: dict[Any, Value]) -> list[Value]:
        """Add a block's operations to the present region, and give its results."""
        values.update(zip(block.arguments, arguments, strict=True))
        *body, last = (view.operation for view in block.operations)
        for operation in body:
            results = self._operation(operation, [values[operand] for operand in operation.operands], values)
            values.update(zip(operation.results, results, strict=True))
        return [values[operand] for operand in last.operands]

    def _operation(self, operation: Any, operands: list[Value], values: dict[Any, Value]) -> list[Value]:
        name, attributes = (
            operation.name.partition(".")[2],
            {key: operation.attributes[key] for key in operation.attributes},
        )
        if name == "custom_call":
            name = attributes["call_target_name"].value
        if name in _IDENTITIES:
            return operands
        if name in ("call", "composite"):
            callee = attributes["callee" if name == "call" else "decomposition"].value
            key = (callee, *operands) if operands else object()
            if key not in self._known:
                self._known[key] = self.block(self.functions[callee].regions[0].blocks[0], operands, {})
            return self._known[key]
        blocks = [region.blocks[0] for region in operation.regions]
        if name == "while":
            return self._loop(blocks, operands, values)
        types = [self.type_of(result) for result in operation.results]
        if name == OWN_SHARE:
            return self.add(name, [], {"alone": self.region.parted}, types)
        if blocks:
            regions = [self._inner(block, [None] * len(block.arguments), values) for block in blocks]
            if name == "reduce_window":
                return self._windows(operands, attributes, types, regions)
            return self.add(name, operands, attributes, types, regions)
        key = (name, *operands, *types, *(item for item in attributes.items() if not item[0].startswith("mhlo.")))
        if key not in self._known:
            add = self._product if name == "dot_general" else self.add
            self._known[key] = add(name, operands, attributes, types)
        return self._known[key]

    def _inner(
        self, block: Any, fixed: Sequence[Value | None], values: dict[Any, Value], parted: bool = False
    ) -> Region:
        """A block as a region of its own. Arguments that are `fixed` are read from around it."""
        outer, region = self.region, Region(parted or self.region.parted)
        self.region, self._known = region, self._known.new_child()
        given = [
            one or Value(*self.type_of(formal), region) for formal, one in zip(block.arguments, fixed, strict=True)
        ]
        region.arguments = [value for value in given if value.region is region]
        region.results = self.block(block, given, values)
        region.captured.update(value for value in region.results if value.region is not region)
        self.region, self._known = outer, self._known.parents
        return region

    def _loop(self, blocks: list[Any], operands: list[Value], values: dict[Any, Value]) -> list[Value]:
        """A loop that carries only what it changes."""
        returned = blocks[1].operations[len(blocks[1].operations) - 1].operands
        fixed = [one if a == b else None for one, a, b in zip(operands, blocks[1].arguments, returned, strict=True)]
        parted = any(value.operation and value.operation.name == OWN_SHARE for value in operands)
        test, body = (self._inner(block, fixed, values, parted) for block in blocks)
        moving = [place for place, value in enumerate(fixed) if value is None]
        body.results, starts = [body.results[place] for place in moving], [operands[place] for place in moving]
        ends = iter(self.add("while", starts, {}, [(value.shape, value.dtype) for value in starts], [test, body]))
        return [value or next(ends) for value in fixed]

    def _product(self, _: str, operands: list[Value], attributes: dict[str, Any], types: list[Type]) -> list[Value]:
        """A `dot_general`, as a sum of products."""
        from jax.extend.mlir.dialects import stablehlo

        numbers, (shape, dtype) = stablehlo.DotDimensionNumbers(attributes["dot_dimension_numbers"]), types[0]
        batches = numbers.lhs_batching_dimensions, numbers.rhs_batching_dimensions
        sums = numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions
        whole = (*shape, *(operands[0].shape[axis] for axis in sums[0]))
        free, factors = iter(range(len(batches[0]), len(shape))), []
        for operand, batch, summed in zip(operands, batches, sums, strict=True):
            places = {axis: k for k, axis in enumerate(batch)} | {axis: len(shape) + k for k, axis in enumerate(summed)}
            axes = [places[axis] if axis in places else next(free) for axis in range(len(operand.shape))]
            converted = self.add("convert", [operand], {}, [(operand.shape, dtype)])
            factors += self.add("broadcast_in_dim", converted, {"broadcast_dimensions": axes}, [(whole, dtype)])
        terms = self.add("multiply", factors, {}, [(whole, dtype)])
        zero = self.add("constant", [], {"value": np.zeros((), dtype)}, [((), dtype)])
        outer, self.region = self.region, Region()
        adding = self.region
        adding.arguments = [Value((), dtype, adding), Value((), dtype, adding)]
        adding.results = self.add("add", adding.arguments, {}, [((), dtype)])
        self.region = outer
        return self.add("reduce", terms + zero, {"dimensions": range(len(shape), len(whole))}, types, [adding])

    def _windows(
        self, operands: list[Value], attributes: dict[str, Any], types: list[Type], regions: list[Region]
    ) -> list[Value]:
        """A `reduce_window`, as the reduction of a view that has each window along further axes."""
        count, rank = len(types), len(types[0][0])
        whole = (*types[0][0], *attributes["window_dimensions"])
        views = [
            self.add("windows", [array, start], attributes, [(whole, array.dtype)])[0]
            for array, start in zip(operands[:count], operands[count:], strict=True)
        ]
        return self.add("reduce", views + operands[count:], {"dimensions": range(rank, 2 * rank)}, types, regions)

    def add(
        self,
        name: str,
        operands: list[Value],
        attributes: dict[str, Any],
        types: Iterable[Type],
        regions: Sequence[Region] = (),
    ) -> list[Value]:
        """The results of a new operation in the present region."""
        new = Operation(name, operands, attributes, list(regions))
        inputs = [*operands, *(value for region in regions for value in region.captured)]
        self.region.captured.update(value for value in inputs if value.region is not self.region)
        new.constant = name != OWN_SHARE and all(value.constant for value in inputs)
        new.statement = name in _BRANCHING or (
            name == "reduce" and operands[0].size > SMALL and math.prod(new.extent) > SHORT
        )
        levels = (value.operation.level for value in inputs if value.operation and value.region is self.region)
        new.level = max(levels, default=0) + new.statement
        new.results = [Value(*kind, self.region, new, place) for place, kind in enumerate(types)]
        _link(new)
        if new.statement:
            self.statements.append(new)
        return new.results


def _link(operation: Operation) -> None:
    """Say what each result needs. Results of a loop, branch or reduction need only their own part of it."""
    operands, regions, count = operation.operands, operation.regions, len(operation.results)
    for k, result in enumerate(operation.results):
        if operation.name == "while":
            result.needs = [operands[k], regions[0].results[0], regions[1].results[k]]
            regions[0].arguments[k].needs = regions[1].arguments[k].needs = [result]
        elif operation.name == "reduce":
            result.needs = [operands[k], operands[count + k], regions[0].results[k]]
            regions[0].arguments[k].needs = regions[0].arguments[count + k].needs = [result]
        else:
            result.needs = [*operands, *(region.results[k] for region in regions if k < len(region.results))]


def read(module: Any) -> tuple[Region, list[Operation]]:
    """A module's main function, and all the statements that its results need."""
    reader = _Reader(module)
    main, block = reader.region, reader.functions["main"].regions[0].blocks[0]
    main.arguments = [Value(*reader.type_of(one), main, None, place) for place, one in enumerate(block.arguments)]
    main.results = reader.block(block, main.arguments, {})
    waiting = list(main.results)
    while waiting:
        if not (value := waiting.pop()).live:
            value.live = True
            waiting += value.needs
    return main, [one for one in reader.statements if any(result.live for result in one.results)]
