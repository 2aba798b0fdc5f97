"""Evaluate a function in a loop without doing any of its operations twice.

Autodiff repeats a function's own operations in each derivative. XLA would merge the copies, but inside a loop it
first hoists their constant parts one by one, and then no longer sees that they are equal.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxreplica._backend.elementary import log, log1p
from jaxreplica._backend.targets import CPU_KERNEL, target

_LOGARITHMS = {"log": log, "log1p": log1p}


def _label(value: Any) -> Hashable:
    try:
        hash(value)
    except TypeError:
        return id(value)
    return value


def _bind(equation: Any, inputs: Sequence[Any]) -> Any:
    """One operation. In a CPU kernel, the logarithm of a vector is taken along the lanes."""
    if equation.primitive.name in _LOGARITHMS and target() == CPU_KERNEL:
        kind = equation.outvars[0].aval
        if kind.shape and kind.dtype == np.float64:
            return _LOGARITHMS[equation.primitive.name](*inputs)
    return equation.primitive.bind(*inputs, **equation.params)


def _run(program: Any, arguments: Sequence[Any], done: dict[Hashable, Any], *, ahead: bool = False) -> list[Any]:
    """A program's results. Running `ahead` computes only scalars, and none that needs a value which is None."""
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*getattr(program, "consts", ()), *arguments), strict=True))

    def read(atom: Any) -> Any:
        if not isinstance(atom, Literal):
            return values[atom]
        return done.setdefault((atom.aval, np.asarray(atom.val).tobytes()), atom.val)

    for equation in jaxpr.eqns:
        inputs, primitive, params = [read(atom) for atom in equation.invars], equation.primitive, equation.params
        if inner := params.get("jaxpr" if primitive.name == "jit" else "call_jaxpr"):
            outputs = _run(inner, inputs, done, ahead=ahead)
        elif ahead and (any(value is None for value in inputs) or any(out.aval.shape for out in equation.outvars)):
            outputs = [None] * len(equation.outvars)
        else:
            key = (primitive, *map(id, inputs), *((name, _label(value)) for name, value in params.items()))
            if key not in done or equation.effects:
                result = _bind(equation, inputs)
                done[key] = (result if primitive.multiple_results else [result], inputs)  # inputs keep their ids
            outputs = done[key][0]
        values.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def shared(function: Callable[..., Any], *like: Any) -> Callable[..., Any]:
    """The function of arrays `like` these, with equal operations merged. Custom derivative rules are lost on the way.

    For a serial kernel, the scalars that depend on no argument are computed now, and not in each call.
    """
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*like)
    known: dict[Hashable, Any] = {}
    if target().one_point:
        _run(program, [None] * len(like), known, ahead=True)
    return lambda *arguments: jax.tree.unflatten(jax.tree.structure(shapes), _run(program, arguments, dict(known)))
