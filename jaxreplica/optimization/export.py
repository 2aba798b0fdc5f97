"""`export_potential`: a found loss, and the way to train with it, as source code that needs nothing of ours."""

import os
import re
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxreplica._backend.atomic import replacing
from jaxreplica.models import PARAMETERS
from jaxreplica.numerics.arguments import unknown_name
from jaxreplica.optimization.potential_search import PotentialResult
from jaxreplica.optimization.potentials import NETWORK, load_potential
from jaxreplica.results import load


class _Library(NamedTuple):
    header: str
    softplus: str
    norm: str


LIBRARIES = {
    "numpy": _Library("import numpy as np", "np.logaddexp(z, 0.0)", "np.linalg.norm"),
    "jax": _Library("import jax.numpy as jnp", "jnp.logaddexp(z, 0.0)", "jnp.linalg.norm"),
    "torch": _Library("import torch", "torch.logaddexp(z, torch.zeros_like(z))", "torch.linalg.norm"),
}

_MODULE = '''"""A loss for labels +1 and -1, found by jaxreplica.

{recipe}

The theory predicts these chances of differing from the noise-free teacher on a fresh input:

{table}
"""

{header}

# The height, place and sharpness of each softplus unit.
UNITS = (
{units}
)


def softplus(z):
    return {softplus}


def loss(stability):
    """The cost of each example, from its label times its field. It has the shape and precision of its argument."""
    return {drift}sum(h / s * softplus(s * (p - stability)) for h, p, s in UNITS)


def objective(weights, inputs, labels{arguments}):
    """What to minimise, for N weights, inputs with a row of N for each example, and their labels."""
    fields = inputs @ weights / {scale}{intercept}
    return loss(labels * fields).sum(){penalty}
'''
_MOST_ROWS = 40
_PENALTIES = {"ridge": " + ridge * (weights**2).sum() / 2", "lasso": " + lasso * abs(weights).sum()"}


def export_potential(
    found: PotentialResult | str | os.PathLike[str],
    path: str | os.PathLike[str] | None = None,
    *,
    library: str = "numpy",
) -> str:
    """A found potential as a short Python module that imports only NumPy, JAX or PyTorch.

    The module has `loss(stability)`, and `objective(weights, inputs, labels)`, which scales the fields and penalises
    the weights as the theory assumes. Its docstring gives that recipe in words, and the predicted errors.

    Args:
        found: A result of `optimize_potential`, or the file to which one was saved.
        path: A `.py` file to write.
        library: "numpy", "jax" or "torch".

    Returns:
        The source code.

    Raises:
        ValueError: If the potential is a module of your own, or its tasks have no one way to minimise it.
    """
    if library not in tuple(LIBRARIES):
        raise unknown_name("library", library, LIBRARIES)
    if path is not None and Path(path).suffix != ".py":
        raise ValueError(f"cannot write {path}: the name of a Python module must end in .py")
    if not isinstance(found, PotentialResult | str | os.PathLike):
        raise TypeError(f"give a result of optimize_potential, or the name of its file, got {found!r:.60}")
    record = (found.to_dataset() if isinstance(found, PotentialResult) else load(found)).attrs
    if "potential" in record and record["potential"]["family"] != NETWORK:
        raise ValueError("only the network can be exported: copy your own module's code, or search with units=")
    potential = found.potential if isinstance(found, PotentialResult) else load_potential(found)
    if potential.temperature:
        raise ValueError("this potential was found for sampling at a temperature, so minimising it has other errors")
    try:
        search = record["search"]
        free = (own.keys() & _PENALTIES for own in search["parameters"])
        models = search.setdefault("models", [f"weights={'FreeWeights' if one else 'Spherical'}()" for one in free])
        kinds = {(re.findall(r"weights=(\w+)\(", one)[0], "intercept=True" in one) for one in models}
        recipe = len(kinds) == 1 and min(kinds)[0] in ("Spherical", "FreeWeights")
        text = recipe and _source(potential.function, search, *kinds.pop(), LIBRARIES[library])
    except (KeyError, TypeError, IndexError, ValueError) as error:
        raise ValueError(f"cannot read {found}: the record of its search is damaged") from error
    if not text:
        raise ValueError("a recipe needs real weights of one kind in all tasks: on the sphere, or with a free norm")
    if path is not None:
        with replacing(Path(path).expanduser()) as temporary:
            temporary.write_text(text, "utf-8")
    return text


def _source(network: Any, search: dict[str, Any], kind: str, intercept: bool, library: _Library) -> str:
    """Of a file's record only numbers reach the code."""
    penalties = {name: {float(one.get(name, 0)) for one in search["parameters"]} for name in _PENALTIES}
    penalties = {name: values for name, values in penalties.items() if values != {0}}
    arguments = ["intercept"] * intercept + ["*"] * bool(penalties)
    arguments += [f"{name}={min(values)!r}" if len(values) == 1 else name for name, values in penalties.items()]

    correlated = any("inputs=Spectrum(" in model for model in search["models"])
    recipe = [
        "Give the inputs the mean 0 and the covariance for which the loss was found."
        if correlated
        else "Whiten the inputs: each of their N entries has the mean 0 and the variance 1, and they are uncorrelated.",
        "The field is the input's product with the weights, divided by their length, which therefore does not matter."
        if kind == "Spherical"
        else "The field is the input's product with the weights, divided by the root of N, so weights are of order 1.",
        "The intercept is learnt too, and is not penalised." * intercept,
        "Minimise objective() over the whole training set, with no other penalty, and predict the sign of the field.",
        "It is a sum over examples: if you take a mean, divide the penalty by their number too." * bool(penalties),
    ]
    units = np.column_stack([network.heights, network.places, network.sharpness]).tolist()
    return _MODULE.format(
        recipe=textwrap.fill(" ".join(filter(None, recipe)), 110),
        table="\n".join(f"    {row}" for row in _predictions(search)),
        header=library.header,
        units="\n".join(f"    {tuple(unit)!r}," for unit in units),
        softplus=library.softplus,
        drift="" if network.drift is None else f"{float(network.drift)!r} * stability + ",
        arguments="".join(f", {argument}" for argument in arguments),
        scale=f"{library.norm}(weights)" if kind == "Spherical" else "len(weights) ** 0.5",
        intercept=" + intercept" * intercept,
        penalty="".join(_PENALTIES[name] for name in penalties),
    )


def _predictions(search: dict[str, Any]) -> list[str]:
    alphas = np.ravel(search["alpha"]).astype(float)
    errors = np.array(search["generalization_error"], float).reshape(len(search["parameters"]), alphas.size)
    rows = [
        ", ".join(
            [f"{alpha:g} examples per weight", *(f"{name} {float(own[name]):g}" for name in PARAMETERS if name in own)]
        )
        + f": {error:.4g}"
        for own, curve in zip(search["parameters"], errors, strict=True)
        for alpha, error in zip(alphas, curve, strict=True)
    ]
    return rows if len(rows) <= _MOST_ROWS else [*rows[:_MOST_ROWS], f"and {len(rows) - _MOST_ROWS} more tasks"]
