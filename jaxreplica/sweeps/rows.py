"""Building the model of many points once, where they differ only in keywords that it does not take."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxreplica.numerics.elementwise import is_traced

Prepare = Callable[[dict[str, Any]], Any]

# Batches hold a power of this many rows. Each size compiles the builder's operations once more.
_GROWTH = 8


def once_for_each_row(prepare: Prepare, keywords: Sequence[str]) -> Prepare:
    """The same function of many points, where `prepare` reads only these keywords. A `Teacher` takes ms to build."""

    @functools.lru_cache(maxsize=2)
    def prepare_rows(rows: bytes, size: int) -> Any:
        columns = np.frombuffer(rows).reshape(len(keywords), size)
        return jax.tree.map(np.asarray, prepare({"alpha": np.zeros(size)} | dict(zip(keywords, columns, strict=True))))

    def prepare_points(values: dict[str, Any]) -> Any:
        if is_traced(values):
            return prepare(values)
        columns = np.reshape([values[keyword] for keyword in keywords], (len(keywords), len(values["alpha"])))
        firsts, row = _distinct(columns)
        size = _GROWTH
        while size < firsts.size:
            size = min(size * _GROWTH, row.size)
        rows = columns[:, np.pad(firsts, (0, size - firsts.size), mode="edge")]
        return jax.tree.map(lambda leaf: leaf[row], prepare_rows(rows.tobytes(), size))

    return prepare_points


def _distinct(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A point for each distinct combination of bits, in an order that the points do not decide, and each point's."""
    firsts, row = np.zeros(1, int), np.zeros(columns.shape[1], int)
    for column in columns:
        rank = np.unique(column.view(np.int64), return_inverse=True)[1]
        _, firsts, row = np.unique(row * row.size + rank, return_index=True, return_inverse=True)
    return firsts, row
