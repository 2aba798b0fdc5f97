"""The progress bar of long work."""

import sys

from tqdm import tqdm

_QUIET_SECONDS = 2.0


def progress_bar(total: int, *, shown: bool, done: int = 0, unit: str = "points", in_logs: bool = True) -> tqdm:
    """A bar on stderr that appears only once the work has proved long, and that does not flood a log file."""
    on_terminal = bool(sys.stderr and sys.stderr.isatty())
    return tqdm(
        total=total,
        initial=done,
        unit=f" {unit}",
        unit_scale=total >= 1000,
        delay=_QUIET_SECONDS,
        mininterval=0.1 if on_terminal else _QUIET_SECONDS,
        miniters=0,  # points differ a thousandfold in cost, so their number says nothing of when to draw
        leave=False,
        disable=not (shown and (on_terminal or in_logs)),
    )
