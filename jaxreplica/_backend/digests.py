"""A hash of what a traced program computes, which is the same in every process.

A name says too little, and a printed program shows addresses and hides constants. So each value of the traced program
is hashed from its operation and its inputs' hashes. Names, order, unused and repeated work then make no difference.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
_PLACEMENT = {"sharding", "out_sharding", "devices", "srcs"}


class Hasher:
    """Hashes programs, and notes whether one of them calls Python."""

    def __init__(self) -> None:
        self.calls_python = False
        self._known: dict[tuple[Any, ...], list[bytes]] = {}

    def program(self, program: Any, given: Sequence[bytes], depth: int) -> list[bytes]:
        """The hash of each output. Inputs beyond those given, such as a loop's state, are known by their place."""
        key = (program, depth, *given)
        if key not in self._known:
            jaxpr = getattr(program, "jaxpr", program)
            inputs = [*given, *(digest(depth, place) for place in range(len(jaxpr.invars) - len(given)))]
            constants = map(_of_array, getattr(program, "consts", ()))
            values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True))

            def read(atom: Any) -> bytes:
                return (
                    _of_array(atom.val, getattr(atom.aval, "dtype", None))
                    if isinstance(atom, Literal)
                    else values[atom]
                )

            for equation in jaxpr.eqns:
                outputs = self._equation(equation, [read(atom) for atom in equation.invars], depth)
                values.update(zip(equation.outvars, outputs, strict=True))
            self._known[key] = [read(atom) for atom in jaxpr.outvars]
        return self._known[key]

    def _equation(self, equation: Any, inputs: list[bytes], depth: int) -> list[bytes]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.program(params.get("jaxpr") or params["call_jaxpr"], inputs, depth)
        if name == "while":
            tests, carries = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            whole = digest(
                self.program(params["cond_jaxpr"], inputs[:tests], depth + 1),
                self.program(params["body_jaxpr"], inputs[tests:carries], depth + 1),
                inputs[carries:],
            )
        else:
            self.calls_python |= name in ("pure_callback", "io_callback")
            settings = [(key, self._setting(params[key], depth)) for key in sorted(params.keys() - _PLACEMENT)]
            whole = digest(name, settings, inputs)
        return [digest(whole, place) for place in range(len(equation.outvars))]

    def _setting(self, value: Any, depth: int) -> Any:
        if isinstance(value, ClosedJaxpr | Jaxpr):
            return self.program(value, [], depth + 1)
        if isinstance(value, tuple | list):
            return [self._setting(item, depth) for item in value]
        if isinstance(value, np.ndarray | jax.Array):
            return _of_array(value)
        return "function" if callable(value) else re.sub(r"0x[0-9a-fA-F]+", "", repr(value))


def _of_array(value: Any, dtype: Any = None) -> bytes:
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value, dtype = jax.random.key_data(value), None
    array = np.asarray(value, dtype)
    return digest(array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).digest())


def digest(*parts: Any) -> bytes:
    """A hash of the printed parts."""
    return hashlib.sha256(repr(parts).encode()).digest()[:16]
