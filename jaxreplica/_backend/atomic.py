"""Writing a file so that it appears whole or not at all, and is never open to more people than the one it replaces."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ACCESS_LIST = "system.posix_acl_access"


def check_writable(path: Path, *, size: int = 1) -> None:
    """Raise the `OSError` that writing `size` bytes to `path` would meet, and leave nothing behind."""
    with _temporary_beside(path) as (temporary, target):
        check_room(target.parent, size, f"{size:,} bytes")
        # A byte that reaches the disk meets a spent quota, and the length meets a limit on the size of files.
        with temporary.open("wb", buffering=0) as stream:
            stream.write(b"\0")
            os.fsync(stream.fileno())
            stream.truncate(size)


def check_room(folder: Path, size: int, what: str) -> None:
    """Raise `OSError` if the folder's disk has fewer bytes free. Some network disks report no size, and pass."""
    disk = shutil.disk_usage(folder)
    if disk.total and size > disk.free:
        raise OSError(errno.ENOSPC, f"{what} cannot fit in the {disk.free / 1e9:,.1f} GB free on its disk")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds."""
    with _temporary_beside(path) as (temporary, target):
        yield temporary
        with temporary.open("rb+") as stream:
            os.fsync(stream.fileno())
        if target.exists():
            copy_permissions(target, temporary)
        temporary.replace(target)


def copy_permissions(old: Path, new: Path) -> None:
    """Give a new file or folder the owner, group, mode and access list of the one that it replaces."""
    was = old.stat()
    if hasattr(os, "chown"):
        for owner in (-1, was.st_uid):  # only root may give a file away
            with suppress(OSError):
                os.chown(new, owner, was.st_gid)
    same_group = new.stat().st_gid == was.st_gid
    if hasattr(os, "setxattr"):
        with suppress(OSError):
            os.removexattr(new, _ACCESS_LIST)  # one that it has from its folder
        with suppress(OSError):
            if same_group:
                os.setxattr(new, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
    mode = stat.S_IMODE(was.st_mode)
    if not same_group:  # the members of another group may do only what anyone could
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if stat.S_IMODE(new.stat().st_mode) != mode:  # a disk that has no modes refuses any
        new.chmod(mode)


def temporary_name(target: Path) -> Path:
    """An unused name in the folder of `target`."""
    return target.parent / f".jaxreplica-{secrets.token_hex(6)}.part"


@contextmanager
def _temporary_beside(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a new empty file and the file it stands in for, with links followed. Errors name `path`."""
    target = Path(os.path.realpath(path))
    temporary = temporary_name(target)
    try:
        if not target.parent.is_dir():
            raise OSError(errno.ENOENT, "its folder does not exist")
        temporary.touch(0o600 if _is_replaced(target) else 0o666, exist_ok=False)
        try:
            yield temporary, target
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror or error}") from error


def _is_replaced(target: Path) -> bool:
    """Whether a file is there already. Raises `OSError` if the name cannot be given to another."""
    try:
        old, folder = target.stat(), target.parent.stat()
    except FileNotFoundError:
        return False
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EISDIR, "it is a folder or a device, not a file")
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    if folder.st_mode & stat.S_ISVTX and os.geteuid() not in (0, old.st_uid, folder.st_uid):
        raise OSError(errno.EPERM, "it is another user's, in a folder where only its owner may replace it")
    return True
