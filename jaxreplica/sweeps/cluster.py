"""Solving on the workers of a dask.distributed cluster. Results return to the client, which alone writes."""

import pickle
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any

from jaxreplica.storage import package_version
from jaxreplica.sweeps.fingerprint import model_fingerprint
from jaxreplica.sweeps.kernel import Fields, Kernel, Receiver
from jaxreplica.sweeps.problem import Problem
from jaxreplica.sweeps.scheduling import PIECES_A_WORKER, cut, dispatch

_SHORTEST_PIECE, _LONGEST_PIECE = 64, 2**16
_SECONDS_TO_CONNECT = 10


def connect(address: str) -> Any:
    """A client of the scheduler at this address, to be used in a `with` block."""
    try:
        import distributed
    except ImportError as error:
        raise ValueError("a cluster needs dask.distributed: install jaxreplica with its `cluster` extra") from error
    try:
        return distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"cannot reach a dask scheduler at {address}: {error}") from error


def run_on_cluster(
    client: Any, problem: Problem, tile_size: int | None, runs: Sequence[range], receive: Receiver
) -> None:
    """Solve the runs of points, and give each finished piece to `receive`. Dask repeats those of a lost worker."""
    import cloudpickle
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm.core import CommClosedError

    try:
        pickled = cloudpickle.dumps(problem)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(
            f"the model cannot be sent to a cluster ({error}); define it in a module that the workers import"
        ) from error

    def threads() -> int:
        return sum(client.nthreads().values())

    try:
        if not (at_first := threads()):
            warnings.warn("the cluster has no workers yet; the sweep waits for one", RuntimeWarning, stacklevel=2)
        with warnings.catch_warnings():
            # Dask would have long axes scattered, but scattered data dies with its worker. A task can be run again.
            warnings.filterwarnings("ignore", "Sending large graph")
            job = client.submit(_Job, pickled, tile_size, package_version(), model_fingerprint(problem), pure=False)
        pieces = cut(runs, max(at_first, PIECES_A_WORKER), tile_size or _SHORTEST_PIECE, _LONGEST_PIECE)
        dispatch(
            lambda piece: client.submit(_solve_piece, job, piece.start, piece.stop, pure=False),
            pieces,
            lambda: PIECES_A_WORKER * max(1, threads()),
            receive,
        )
    except KilledWorker as error:
        raise ConnectionError("the same points ended several workers; give the workers more memory") from error
    except (CancelledError, ClosedClientError, OSError) as error:
        if isinstance(error, OSError) and not isinstance(error, CommClosedError) and client.status == "running":
            raise  # the store's, or a worker's own
        raise ConnectionError(f"the cluster went away during the sweep ({type(error).__name__})") from error


class _Job:
    """A pickled problem, which each worker that gets it compiles once."""

    def __init__(self, pickled: bytes, tile_size: int | None, version: str, fingerprint: str) -> None:
        self._arguments = (pickled, tile_size, version, fingerprint)
        self._lock = threading.Lock()
        self._kernel: Kernel | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Job, self._arguments

    def kernel(self) -> Kernel:
        pickled, tile_size, version, fingerprint = self._arguments
        with self._lock:
            if self._kernel is None:
                if package_version() != version:
                    raise ValueError(f"a worker has jaxreplica {package_version()}, but the client has {version}")
                problem = pickle.loads(pickled)
                if model_fingerprint(problem) != fingerprint:
                    raise ValueError("a worker builds another model than the client: give both the same code and JAX")
                self._kernel = Kernel(problem, tile_size)
            return self._kernel


def _solve_piece(job: _Job, start: int, stop: int) -> Fields:
    return job.kernel()(range(start, stop))
