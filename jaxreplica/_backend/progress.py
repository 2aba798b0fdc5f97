"""The progress bar of long work, and the clock that stands in for it while a program compiles."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

_QUIET_SECONDS = 2.0
_TICK_SECONDS = 0.5
_INSIDE = ContextVar("inside a progress bar", default=False)


def _on_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())


@contextmanager
def progress_bar(
    total: int | None, *, shown: bool, done: int = 0, unit: str = "points", in_logs: bool = False, **style: Any
) -> Iterator[tqdm]:
    """A bar on stderr that appears once the work has proved long. Even a hidden one hides those of the work inside it.

    At a terminal its clock runs while nothing advances, as during compilation. In a log it is drawn seldom, or never.
    """
    on_terminal, finished = _on_terminal(), threading.Event()
    if hidden := _INSIDE.get() or not (shown and (on_terminal or in_logs)):
        style["disable"] = True  # or else TQDM_DISABLE decides
    bar = tqdm(
        total=total,
        initial=done,
        unit=f" {unit}",
        unit_scale=(total or 0) >= 1000,
        delay=_QUIET_SECONDS,
        mininterval=0.1 if on_terminal else _QUIET_SECONDS,
        miniters=0,  # points differ a thousandfold in cost, so their number says nothing of when to draw
        smoothing=0,
        leave=False,
        **style,
    )

    def tick() -> None:
        while not finished.wait(_TICK_SECONDS):
            bar.update(0)

    clock, token = threading.Thread(target=tick, daemon=True), _INSIDE.set(True)
    if ticking := on_terminal and not hidden:
        clock.start()
    try:
        yield bar
    finally:
        _INSIDE.reset(token)
        finished.set()
        if ticking:
            clock.join()
        bar.close()


@contextmanager
def waiting(task: str = "compiling", *, shown: bool = True) -> Iterator[None]:
    """Show at a terminal how long work has taken whose steps cannot be counted."""
    if not _on_terminal():
        yield
        return
    with progress_bar(None, shown=shown, desc=f"jaxreplica: {task}", bar_format="{desc} [{elapsed}]"):
        yield
