"""Handing out a grid's points in pieces, to threads here or to a cluster's workers."""

import itertools
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from jaxreplica.sweeps.devices import default_workers
from jaxreplica.sweeps.kernel import Fields, Kernel

Receiver = Callable[[range, Fields], None]

# Several pieces for each worker, so that none idles while another finishes a slow stretch of the grid.
PIECES_A_WORKER = 4
# Enough work for the threads to go on with while a block is being written.
_POINTS_AHEAD = 2**17


def run_on_threads(kernel: Kernel, runs: Sequence[range], workers: int | None, receive: Receiver) -> None:
    """Solve the runs of points, and give each finished piece to `receive` on the calling thread."""
    workers = workers or default_workers(kernel.devices)
    ahead = max(PIECES_A_WORKER * workers, _POINTS_AHEAD // kernel.chunk_size)
    pool = ThreadPoolExecutor(workers, thread_name_prefix="jaxreplica")
    try:
        pieces = cut(runs, workers, kernel.round_size, kernel.chunk_size)
        dispatch(lambda piece: pool.submit(kernel, piece), pieces, lambda: ahead, receive)
    finally:
        pool.shutdown(cancel_futures=True)


def cut(runs: Sequence[range], workers: int, unit: int, most: int) -> Iterator[range]:
    """The runs in pieces of whole units, none longer than `most`."""
    size = min(most, unit * max(1, sum(map(len, runs)) // (unit * workers * PIECES_A_WORKER)))
    return (run[at : at + size] for run in runs for at in range(0, len(run), size))


def dispatch(
    submit: Callable[[range], Future[Fields]], pieces: Iterable[range], ahead: Callable[[], int], receive: Receiver
) -> None:
    """Keep `ahead()` pieces under way, and receive them as they end. So memory does not grow with the grid.

    A dask future serves as well as the standard library's.
    """
    pieces = iter(pieces)
    running: dict[Future[Fields], range] = {}
    ended: queue.SimpleQueue[Future[Fields]] = queue.SimpleQueue()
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
