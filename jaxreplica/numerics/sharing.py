"""Evaluate a function without doing any of its operations twice.

Autodiff repeats a function's own operations in each derivative. XLA would merge the copies, but inside a loop it
first hoists their constant parts one by one, and then no longer sees that they are equal.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal


def _label(value: Any) -> Hashable:
    try:
        hash(value)
    except TypeError:
        return id(value)
    return value


def _run(program: Any, arguments: Sequence[Any], done: dict[Hashable, Any]) -> list[Any]:
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*getattr(program, "consts", ()), *arguments), strict=True))

    def read(atom: Any) -> Any:
        if not isinstance(atom, Literal):
            return values[atom]
        return done.setdefault((atom.aval, np.asarray(atom.val).tobytes()), atom.val)

    for equation in jaxpr.eqns:
        inputs, primitive, params = [read(atom) for atom in equation.invars], equation.primitive, equation.params
        if inner := params.get("jaxpr" if primitive.name == "jit" else "call_jaxpr"):
            outputs = _run(inner, inputs, done)
        else:
            key = (primitive, *map(id, inputs), *((name, _label(value)) for name, value in params.items()))
            if key not in done or equation.effects:
                result = primitive.bind(*inputs, **params)
                done[key] = (result if primitive.multiple_results else [result], inputs)  # inputs keep their ids
            outputs = done[key][0]
        values.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def evaluate_shared(function: Callable[..., Any], *arguments: Any) -> Any:
    """function(*arguments), with equal operations merged. Custom derivative rules are lost on the way."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    return jax.tree.unflatten(jax.tree.structure(shapes), _run(program, jax.tree.leaves(arguments), {}))
