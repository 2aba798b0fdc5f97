"""Solving on the workers of a dask.distributed cluster. Results return to the client, which alone writes."""

import functools
import os
import pickle
import socket
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreplica.results import package_version
from jaxreplica.sweeps.problem import AbstractProblem, Fields
from jaxreplica.sweeps.runner import FLAGGED_A_PIECE, PIECES_A_WORKER, Runner, Settings, cut, dispatch
from jaxreplica.sweeps.second_stage import Advance, Receiver, part_of, second_stage

_SHORTEST_PIECE, _LONGEST_PIECE = 64, 2**16
_SHORTEST_FOR_A_KERNEL = 2**12
_SECONDS_TO_CONNECT = 10
_PROBES = 16

_compiling = threading.Lock()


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
    client: Any,
    problem: AbstractProblem,
    settings: Settings,
    runs: Sequence[range],
    receive: Receiver,
    advance: Advance,
) -> dict[str, str]:
    """Solve the runs of points, give each finished piece to `receive`, and return the attributes of the route.

    Dask repeats the pieces of a lost worker.
    """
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

    routes: dict[str, set[str]] = {}
    owners: dict[str, set[int]] = {}

    def unpack(piece: _Piece) -> Fields:
        for name, text in piece.attributes.items():
            routes.setdefault(name, set()).add(text)
        for card in piece.cards:
            if piece.process not in (sharers := owners.setdefault(card, set())) and len(sharers) == 1:
                advice = "start one worker for each GPU, each with its own CUDA_VISIBLE_DEVICES"
                warnings.warn(f"several workers share {card}; {advice}", RuntimeWarning, stacklevel=2)
            sharers.add(piece.process)
        return piece.fields

    def ahead() -> int:
        return PIECES_A_WORKER * max(1, threads())

    def refine(numbers: np.ndarray, first: Fields, take: Receiver) -> None:
        def submit(run: range) -> Any:
            return client.submit(_refine_piece, job, numbers[run.start : run.stop], part_of(first, run), pure=False)

        # Where workers have GPUs, each wants a full batch.
        sizes = (unit, _LONGEST_PIECE) if owners else (1, max(unit, FLAGGED_A_PIECE))
        dispatch(submit, cut([range(len(numbers))], max(1, threads()), *sizes), ahead, take)

    try:
        if not (at_first := threads()):
            warnings.warn("the cluster has no workers yet; the sweep waits for one", RuntimeWarning, stacklevel=2)
        with warnings.catch_warnings():
            # Dask would have long axes scattered, but scattered data dies with its worker. A task can be run again.
            warnings.filterwarnings("ignore", "Sending large graph")
            job = client.submit(_Job, pickled, settings, package_version(), _signature(problem), pure=False)
        unit = settings.tile_size or (_SHORTEST_FOR_A_KERNEL if settings.kernel else _SHORTEST_PIECE)
        pieces = cut(runs, max(at_first, PIECES_A_WORKER), unit, _LONGEST_PIECE)
        with second_stage(refine, lambda: ahead() * unit, receive, advance) as put:
            dispatch(
                lambda piece: client.submit(_solve_piece, job, piece.start, piece.stop, pure=False),
                pieces,
                ahead,
                lambda points, piece: put(points, unpack(piece)),
            )
    except (RuntimeError, ModuleNotFoundError) as error:
        # A scheduler's own error reaches the client only as the text of its traceback.
        if "No module named" not in (cause := f"{error} {error.__cause__}") and "deserialization" not in cause:
            raise
        raise ValueError(
            f"the cluster cannot import the sweep: install jaxreplica {package_version()}, and any module that your "
            "model needs, on the scheduler and on every worker"
        ) from error
    except KilledWorker as error:
        raise ConnectionError("the same points ended several workers; give the workers more memory") from error
    except (CancelledError, ClosedClientError, OSError) as error:
        if isinstance(error, OSError) and not isinstance(error, CommClosedError) and client.status == "running":
            raise  # the store's, or a worker's own
        raise ConnectionError(f"the cluster went away during the sweep ({type(error).__name__})") from error
    return {name: ", ".join(sorted(texts)) for name, texts in routes.items()}


def _signature(problem: AbstractProblem) -> str:
    """What client and workers must agree on. What a callback does is not seen in a program, only in its results."""
    fingerprint, has_callback = problem.fingerprint
    if not has_callback:
        return fingerprint
    runner, points = Runner(problem, Settings()), np.linspace(0, problem.grid.size - 1, _PROBES).astype(int)
    first = next(iter(problem.fields))
    return fingerprint + "".join(f" {runner(range(point, point + 1))[first].sum():.7e}" for point in points)


class _Job(NamedTuple):
    """A pickled problem, and what the client expects of it."""

    pickled: bytes
    settings: Settings
    version: str
    signature: str


class _Piece(NamedTuple):
    """Solved points, and by which route, in which process and on which GPUs they were solved."""

    fields: Fields
    attributes: dict[str, str]
    process: int
    cards: list[str]


# Kept by the process and not by the job, which dask takes from a worker whenever that is idle.
@functools.lru_cache(maxsize=2)
def _runner(job: _Job) -> Runner:
    if package_version() != job.version:
        raise ValueError(f"a worker has jaxreplica {package_version()}, but the client has {job.version}")
    problem = pickle.loads(job.pickled)
    if _signature(problem) != job.signature:
        raise ValueError("a worker builds another model than the client: give both the same code and JAX")
    return Runner(problem, job.settings)


def _cards(devices: Sequence[Any]) -> list[str]:
    """Names for the GPUs among the devices, on which all the processes of a machine agree."""
    visible = dict(enumerate(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))))
    numbers = [device.local_hardware_id for device in devices if device.platform != "cpu"]
    return [f"GPU {visible.get(number, number)} of {socket.gethostname()}" for number in numbers]


def _solve_piece(job: _Job, start: int, stop: int) -> _Piece:
    with jax.enable_x64(True):
        with _compiling:
            runner = _runner(job)
        return _Piece(runner(range(start, stop)), runner.program.attributes, os.getpid(), _cards(runner.devices))


def _refine_piece(job: _Job, numbers: np.ndarray, first: Fields) -> Fields:
    with jax.enable_x64(True):
        with _compiling:
            runner = _runner(job)
        return runner.refined(numbers, first)
