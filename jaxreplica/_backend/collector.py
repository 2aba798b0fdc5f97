"""Pausing Python's cycle collector for work that makes many objects and drops few."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused_collector(*, lasting: bool = False) -> Iterator[None]:
    """Left running, the collector takes a fifth of the time of importing JAX or of tracing a solve.

    With `lasting`, all objects are then taken for old, which spares two walks over them. That delays the collection
    of any garbage, so it is for work that a process does once.
    """
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if lasting and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if running:
            gc.enable()
