"""Whether a user's teacher draws the examples that its likelihood describes, which are those of the theory."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxreplica.models import AbstractTeacher, LinearTeacher
from jaxreplica.models.model import is_ours
from jaxreplica.simulation.errors import SHARP

_EDGES = np.linspace(-9, 9, 2**15 + 1)
_DRAWS = 2**18
_GAP = 0.008  # between two distribution functions: four times 1/√draws, which chance exceeds once in 1e13


@eqx.filter_jit
def _likelihoods(teacher: AbstractTeacher, fields: Array) -> Array:
    return jnp.stack([teacher.likelihood(label, fields, jnp.float64(SHARP)) + 0 * fields for label in (1, -1)])


@eqx.filter_jit
def _draw(teacher: AbstractTeacher) -> tuple[Array, Array]:
    field_key, label_key = jax.random.split(jax.random.key(0))
    fields = (
        teacher.sample_fields(field_key, (_DRAWS,)) if teacher.selective else jax.random.normal(field_key, (_DRAWS,))
    )
    return fields, teacher.sample(label_key, fields)


def _compare(teacher: AbstractTeacher, name: str, *, fresh: bool) -> None:
    middles = (_EDGES[1:] + _EDGES[:-1]) / 2
    chances = np.asarray(_likelihoods(teacher, jnp.asarray(middles)))
    cells = np.diff(_EDGES) * np.exp(-(middles**2) / 2) / np.sqrt(2 * np.pi)
    if (fresh or not teacher.selective) and not cells @ np.abs(chances.sum(axis=0) - 1) < 1e-4:
        raise ValueError(
            f"the likelihoods of the two labels do not sum to 1 for {name}. A teacher that selects its examples "
            "needs selective = True, a sample_fields that draws their fields, and an unselected() without selection"
        )
    if fresh:
        return
    fields, labels = map(np.asarray, _draw(teacher))
    drawn = np.stack([np.histogram(fields[labels == label], _EDGES)[0] for label in (1, -1)]) / _DRAWS
    excess = np.cumsum(drawn - chances * cells, axis=1)
    for method, gaps in (("sample_fields", excess.sum(axis=0) * teacher.selective), ("sample", excess)):
        if not (worst := np.abs(gaps).max()) < _GAP:
            raise ValueError(
                f"{name}.{method} does not draw the examples that its likelihood describes: the distribution "
                f"functions differ by {worst:.2g}. Make the two agree, with labels of 1 and -1"
            )


def check_teacher(teacher: AbstractTeacher) -> None:
    """Raise `ValueError` if a subclass would be simulated as another teacher than the one that `solve` sees."""
    if is_ours(teacher) or isinstance(teacher, LinearTeacher):
        return
    name, fresh = type(teacher).__name__, teacher.unselected()
    _compare(teacher, name, fresh=False)
    _compare(fresh, f"{name}.unselected()", fresh=True)
    _compare(fresh.noiseless(), f"{name}.unselected().noiseless()", fresh=True)
