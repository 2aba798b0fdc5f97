"""Handing out a grid's points in pieces, to threads here or to a cluster's workers."""

import itertools
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# Several pieces for each worker, so that none idles while another finishes a slow stretch of the grid.
PIECES_A_WORKER = 4
# Enough work for the threads to go on with while a block is being written.
_POINTS_AHEAD = 2**17
_SHORTEST_TAPER = 256  # a call costs about as much as a hundred cheap points


def run_on_threads(
    solve: Callable[[range], T],
    runs: Sequence[range],
    workers: int,
    unit: int,
    most: int,
    receive: Callable[[range, T], None],
) -> None:
    """Solve the runs of points as they are `cut`, and give each finished piece to `receive` on the calling thread."""
    ahead = max(PIECES_A_WORKER * workers, _POINTS_AHEAD // most)
    pool = ThreadPoolExecutor(workers, thread_name_prefix="jaxreplica")
    try:
        dispatch(lambda piece: pool.submit(solve, piece), cut(runs, workers, unit, most), lambda: ahead, receive)
    finally:
        pool.shutdown(cancel_futures=True)


def cut(runs: Sequence[range], workers: int, unit: int, most: int) -> Iterator[range]:
    """The runs in pieces of one unit or more, up to `most` points. The last shrink, so that workers end together."""
    left = sum(map(len, runs))
    usual = min(most, left // (workers * PIECES_A_WORKER))
    for run in runs:
        while run:
            size = min(usual, max(left // (workers + 1), usual // 8, _SHORTEST_TAPER))
            size = unit * max(1, size // unit)
            piece, run = run[:size], run[size:]
            left -= len(piece)
            yield piece


def dispatch(
    submit: Callable[[range], Future[T]],
    pieces: Iterable[range],
    ahead: Callable[[], int],
    receive: Callable[[range, T], None],
) -> None:
    """Keep `ahead()` pieces under way, and receive them as they end. So memory does not grow with the grid.

    A dask future serves as well as the standard library's.
    """
    pieces = iter(pieces)
    running: dict[Future[T], range] = {}
    ended: queue.SimpleQueue[Future[T]] = queue.SimpleQueue()
    try:
        while True:
            for piece in itertools.islice(pieces, max(0, ahead() - len(running))):
                running[future := submit(piece)] = piece
                future.add_done_callback(ended.put)
            if not running:
                return
            future = ended.get()
            receive(running.pop(future), future.result())
    finally:
        for future in running:
            future.cancel()
