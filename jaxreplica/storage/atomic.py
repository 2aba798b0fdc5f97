"""Writing a file so that it appears whole or not at all."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_writable(path: Path) -> None:
    """Raise the `OSError` that writing `path` would meet, and leave nothing behind."""
    with _temporary_beside(path):
        pass


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds."""
    with _temporary_beside(path) as (temporary, target):
        yield temporary
        with temporary.open("rb+") as stream:
            os.fsync(stream.fileno())
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)


@contextmanager
def _temporary_beside(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a new empty file and the file it stands in for, with links followed. Errors name `path`."""
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".jaxreplica-{secrets.token_hex(6)}.part"
    try:
        if not target.parent.is_dir():
            raise OSError(errno.ENOENT, "its folder does not exist")
        if target.exists() and not target.is_file():
            raise OSError(errno.EISDIR, "it is a folder or a device, not a file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
        temporary.touch(exist_ok=False)
        try:
            yield temporary, target
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror or error}") from error
