"""The progress bar of long work."""

import sys

from tqdm import tqdm

_QUIET_SECONDS = 2.0


def progress_bar(points: int, *, shown: bool, done: int = 0) -> tqdm:
    """A bar on stderr that appears only once the work has proved long, and that does not flood a log file."""
    return tqdm(
        total=points,
        initial=done,
        unit=" points",
        unit_scale=True,
        delay=_QUIET_SECONDS,
        mininterval=0.1 if sys.stderr and sys.stderr.isatty() else _QUIET_SECONDS,
        leave=False,
        disable=not shown,
    )
