"""Files appear whole or not at all, and are known by their contents."""

import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def digest(path: str | os.PathLike[str]) -> str:
    """Return a hash that changes whenever the contents of the file, or of the folder, do."""
    if Path(path).is_dir():
        files = sorted(each for each in Path(path).rglob("*") if each.is_file())
        entries = [(each.relative_to(path).as_posix(), digest(each)) for each in files]
        return hashlib.sha256(repr(entries).encode()).hexdigest()
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path at which to make a file or folder; it replaces `path` if the block succeeds.

    The draft has the final name, inside a hidden folder beside `path`.
    """
    path = Path(path)
    folder = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with naming_file(path):
            folder.mkdir(parents=True)
            yield folder / path.name
            (folder / path.name).replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def naming_file(path: Path) -> Iterator[None]:
    """Put `path` in the message of a failure to write, which the system reports without it."""
    try:
        yield
    except OSError as error:
        if error.errno not in _CANNOT_WRITE:
            raise
        raise OSError(error.errno, f"cannot write {path.absolute()}: {error.strerror}") from error


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Wait for other processes that are making `path`, and clear the drafts of killed ones."""
    from fasteners import InterProcessLock

    with InterProcessLock(path.with_name(f".{path.name}.lock")):
        for entry in path.parent.iterdir():
            if entry.name.startswith(f".{path.name}.") and entry.suffix == ".partial":
                shutil.rmtree(entry, ignore_errors=True)
        yield
