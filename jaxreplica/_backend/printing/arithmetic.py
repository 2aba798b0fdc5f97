"""The C++ of numbers, and of the operations that act on each entry of an array alone."""

import math
from collections.abc import Sequence

import numpy as np

from jaxreplica._backend.control import ADD_SHARES
from jaxreplica._backend.printing.blocks import Name
from jaxreplica._backend.printing.dataflow import Operation, UnprintableError

_SAME_NAME = "acos acosh asin asinh atan atanh cbrt ceil cosh erf erfc floor lgamma log rsqrt sinh sqrt tan tanh"
_FORMS = {name: name + "({0})" for name in _SAME_NAME.split()} | {
    "abs": "magnitude({0})",
    "add": "{0} + {1}",
    "and": "{0} & {1}",
    "atan2": "atan2({0}, {1})",
    "bitcast_convert": "same_bits<KIND>({0})",
    "clamp": "least(most({1}, {0}), {2})",
    "convert": "KIND({0})",
    "cosine": "cos({0})",
    "divide": "{0} / {1}",
    "exponential": "exp({0})",
    "exponential_minus_one": "expm1({0})",
    "fma": "fma({0}, {1}, {2})",
    "is_finite": "magnitude({0}) < ENDLESS",
    "log_plus_one": "log1p({0})",
    "logistic": "1 / (1 + exp(-{0}))",
    "maximum": "most({0}, {1})",
    "minimum": "least({0}, {1})",
    "multiply": "{0} * {1}",
    "negate": "-{0}",
    "next_after": "nextafter({0}, {1})",
    "not": "!{0}",
    "or": "{0} | {1}",
    "power": "pow({0}, {1})",
    "remainder": "fmod({0}, {1})",
    "round_nearest_afz": "round({0})",
    "round_nearest_even": "rint({0})",
    "select": "{0} ? {1} : {2}",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "sine": "sin({0})",
    "square": "{0} * {0}",
    "subtract": "{0} - {1}",
    "xor": "{0} ^ {1}",
    ADD_SHARES: "add_shares({0}, {1}, team)",
}
# Where C++ leaves a result undefined, these give XLA's.
_INTEGER_FORMS = {
    "divide": "{1} == 0 ? KIND(-1) : {1} == -1 ? -{0} : {0} / {1}",
    "not": "~{0}",
    "power": None,
    "remainder": "{1} == 0 ? {0} : {1} == -1 ? 0 : {0} % {1}",
    "shift_left": "uint64({1}) < BITS ? KIND(uint64({0}) << {1}) : 0",
    "shift_right_arithmetic": "intBITS({0}) >> least(uint64({1}), uint64(BITS - 1))",
    "shift_right_logical": "uint64({1}) < BITS ? uintBITS({0}) >> {1} : 0",
}
_RELATIONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}


def kind_of(dtype: np.dtype) -> str:
    """The C++ type. The prelude gives the integers NumPy's names."""
    return {"float64": "double", "float32": "float"}.get(dtype.name, dtype.name)


def literal(number: float, dtype: np.dtype) -> str:
    """A number, exactly."""
    if dtype.kind != "f":
        text = str(int(number)) if abs(number) < 2**31 else f"{int(number) % 2**64}ULL"
    elif math.isfinite(number):
        text = repr(float(number))
    else:
        text = {math.inf: "ENDLESS", -math.inf: "-ENDLESS"}.get(number, "UNDEFINED")
    return text if dtype == np.float64 and text[0] != "-" else f"{kind_of(dtype)}({text})"


def is_elementwise(operation: Operation) -> bool:
    return operation.name == "compare" or operation.name in _FORMS or operation.name in _INTEGER_FORMS


def form_of(operation: Operation, operands: Sequence[Name]) -> str:
    """The expression of an elementwise operation, with a numbered gap for each operand."""
    name, given, dtype = operation.name, operation.operands[0].dtype, operation.results[0].dtype
    if name == "compare":
        relation = _RELATIONS[str(operation.attributes["comparison_direction"]).rstrip(">").split()[-1]]
        if "TOTALORDER" in str(operation.attributes.get("compare_type")):
            return f"rank({{0}}) {relation} rank({{1}})"
        return f"{{0}} {relation} {{1}}"
    if name == "convert" and given.kind == "f" and dtype.kind in "iu":
        low, high = (literal(end, dtype) for end in (np.iinfo(dtype).min, np.iinfo(dtype).max))
        return f"{{0}} != {{0}} ? 0 : {{0}} <= {low} ? {low} : {{0}} >= {high} ? {high} : {kind_of(dtype)}({{0}})"
    if name == "divide" and dtype == np.float64 and 1e-300 < abs(operands[1].number or 0) < 1e300:
        return f"{{0}} * {literal(1 / (operands[1].number or 1), dtype)}"  # as XLA does, for it is far quicker
    form = _INTEGER_FORMS[name] if dtype.kind in "iu" and name in _INTEGER_FORMS else _FORMS.get(name)
    if form is None or (name == "bitcast_convert" and given.itemsize != dtype.itemsize):
        raise UnprintableError(f"the operation {name} on {given}")
    return form.replace("KIND", kind_of(dtype)).replace("BITS", str(8 * dtype.itemsize))
