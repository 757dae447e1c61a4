"""Files that appear whole or not at all, and that are known by their contents."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def digest(path: str | os.PathLike[str]) -> str:
    """Changes whenever the file's contents do."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def by_rename(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path at which to make a file or folder; it replaces `path` if the block succeeds.

    The draft has the final name, inside a hidden folder beside `path`.
    """
    path = Path(path)
    folder = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    folder.mkdir(parents=True)
    try:
        yield folder / path.name
        (folder / path.name).replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Wait for other processes that are making `path`, and clear the drafts of killed ones."""
    from fasteners import InterProcessLock

    with InterProcessLock(path.with_name(f".{path.name}.lock")):
        for entry in path.parent.iterdir():
            if entry.name.startswith(f".{path.name}.") and entry.suffix == ".partial":
                shutil.rmtree(entry, ignore_errors=True)
        yield
