"""The cores and the memory that this process may use. A container or a batch scheduler may allow less than all."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# By the controller that a membership names: none in version 2 of cgroups.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def core_count() -> int:
    """How many CPU cores this process may use, by its affinity and by a container's quota."""
    import joblib  # slow to import

    return joblib.cpu_count()


def _cgroup_limits() -> Iterator[int]:
    """Those of this process's cgroup and of all above it. SLURM sets its limit on the job, a few levels up."""
    for line in _MEMBERSHIPS.read_text("utf-8").splitlines() if _MEMBERSHIPS.exists() else ():
        _, controller, path = line.split(":", 2)
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents) if controller in _LIMIT_FILES else ():
            with suppress(OSError, ValueError):  # a container sees only some levels, and "max" is no limit
                yield int((_CGROUPS / controller / group / _LIMIT_FILES[controller]).read_text("ascii"))


def memory_limit() -> int:
    """How many bytes this process may use."""
    import psutil

    return min(psutil.virtual_memory().total, *_cgroup_limits(), 2**63)
