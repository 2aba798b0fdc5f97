"""Knowing a user's code by a hash of what it computes, and noticing that it has changed under its programs.

JAX knows a function by its identity and a module by its class, so their programs would keep the first value of every
variable that they read. Such code is therefore traced again whenever it is handed in.
"""

import hashlib
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxreplica._backend.control import ADD_SHARES, OWN_SHARE

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
_OPAQUE = {"pure_callback", "io_callback", "buffer_callback", "ffi_call"}
_PLACEMENT = {"sharding", "out_sharding", "devices", "srcs"}
_MOST_KNOWN = 4096

_known: dict[Hashable, list[bytes]] = {}
_generation = 0
_HASHING = jax.make_user_context(False)


class Hasher:
    """Hashes programs alike in every process, and notes whether one of them calls code that it cannot see.

    A name says too little, and a printed program shows addresses and hides constants. So each value is hashed from its
    operation and its inputs' hashes. Names, order, unused and repeated work then make no difference.
    """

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
            self.calls_python |= _is_opaque(name, params)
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


def _is_opaque(name: str, params: dict[str, Any]) -> bool:
    """Whether an operation's result comes from code outside the program. Equinox's callback only raises an error."""
    function = getattr(params.get("callback"), "callback_func", None)
    harmless = getattr(function, "__module__", None) == "equinox._errors"
    return name in _OPAQUE and not harmless and params.get("target_name") not in (OWN_SHARE, ADD_SHARES)


def _of_array(value: Any, dtype: Any = None) -> bytes:
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value, dtype = jax.random.key_data(value), None
    array = np.asarray(value, dtype)
    return digest(array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).digest())


def digest(*parts: Any) -> bytes:
    """A hash of the printed parts."""
    return hashlib.sha256(repr(parts).encode()).digest()[:16]


def generation() -> int:
    """A number that changes whenever JAX's programs are dropped. Any other cache of programs needs it in its key."""
    return _generation


def is_hashing() -> bool:
    """Whether the trace under way is only hashed. Our own part of it may then be any sketch that shows its inputs."""
    return _HASHING.value


def drop_if_stale(use: Callable[..., Any], *arguments: Any) -> None:
    """Drop JAX's compiled programs if `use(*arguments)` computes something other than it last did.

    `use` calls the user's code among the arguments, and must be the same object each time. The values of their arrays
    and floats do not count, as programs take those as inputs.
    """
    global _generation
    if (found := _trace(use, arguments)) is None:
        return
    key, computes = found
    if _known.get(key, computes) != computes or len(_known) >= _MOST_KNOWN:
        jax.clear_caches()
        _generation += 1
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
    _known[key] = computes


def _trace(use: Callable[..., Any], arguments: tuple) -> tuple[Hashable, list[bytes]] | None:
    """What a program would be found by, and a hash of what it should compute.

    None if the code fails, and so is in no program, or if it closes over a tracer, and so serves one trace alone.
    """
    # Code that gives a plain float to `math` or to `if` can be compiled for only that value.
    for is_input in (lambda leaf: eqx.is_array(leaf) or isinstance(leaf, float), eqx.is_array):
        inputs, rest = eqx.partition(arguments, is_input)
        types = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)), inputs)
        leaves, structure = jax.tree.flatten((types, rest))
        key = (use, structure, *leaves, jax.config.values.get("eager_constant_folding"))
        try:
            hash(key)
            with _HASHING(True):
                program = jax.make_jaxpr(lambda inputs, rest=rest: use(*eqx.combine(inputs, rest)))(types)
        except Exception:
            continue
        if not any(isinstance(constant, Tracer) for constant in program.consts):
            return key, Hasher().program(program, [], 0)
        break
    return None
