"""Pausing Python's cycle collector for work that makes many objects and drops few."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused_collector() -> Iterator[None]:
    """Left running, the collector takes a fifth of the time of importing JAX or of tracing a solve."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This makes all objects old. As young ones they would be walked twice on their way there.
            gc.freeze()
            gc.unfreeze()
        if running:
            gc.enable()
