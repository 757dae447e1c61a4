"""A database is divided here into training, validation and test structures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from schnetpack.data import SplittingStrategy

from ..files import atomic_write
from ..io.database import TWINS
from .database import Database

_NAMES = ("train", "val", "test")

type Size = int | float | None


def split(
    database: Database,
    sizes: Sequence[Size],
    strategy: SplittingStrategy,
    path: Path | None,
    origin: str | None = None,
) -> list[np.ndarray]:
    """Return the three index arrays. They are drawn and stored at `path`, unless that exists.

    A size is a count, a fraction of the database, or None for the rest. `origin` is what the split
    knows its database by; by default that is the digest of the file.
    """
    counts = [count_of(size, len(database)) for size in sizes]
    is_stored = path is not None and path.exists()
    if path is not None and is_stored:
        parts, given = _load(path, database, origin)
    else:
        parts = _draw(database, counts, strategy)
        # Twins stay together, which may move a few rows.
        given = counts if database.metadata.get(TWINS) else [len(part) for part in parts]
    for name, count, size in zip(_NAMES, counts, given, strict=True):
        if count is not None and count != size:
            source = path if is_stored else "the splitting strategy"
            raise ValueError(f"data.num_{name} asks for {count}, but {source} gives {size}")
    if not len(parts[0]):
        raise ValueError(f"data.num_train leaves none of {len(database)} structures to train on")

    if path is not None and not is_stored:
        arrays: dict[str, Any] = {f"{n}_idx": part for n, part in zip(_NAMES, parts, strict=True)}
        arrays |= {"database": origin or database.digest, "sizes": given}
        with atomic_write(path) as draft, draft.open("wb") as file:
            np.savez(file, **arrays, run=path.absolute().parent.name)
    return parts


def origin_of(path: Path) -> str | None:
    """Return what the split at `path` knows its database by, if it is there and says."""
    stored = _read(path) if path.exists() else {}
    return str(stored["database"]) if "database" in stored else None


def count_of(size: Size, total: int) -> int | None:
    """Return a count or a fraction of `total` as a count, or None if it stands for the rest."""
    if size is None or size < 0:
        return None
    return int(size * total) if isinstance(size, float) and size <= 1 else int(size)


def _draw(
    database: Database, counts: Sequence[int | None], strategy: SplittingStrategy
) -> list[np.ndarray]:
    if counts[0] is None or counts[1] is None:
        raise ValueError("set data.num_train and data.num_val, or give a data.split_file")
    n_needed = sum(count or 0 for count in counts)
    if n_needed > len(database):
        asked = ", ".join(f"num_{n}={c}" for n, c in zip(_NAMES, counts, strict=True) if c)
        raise ValueError(
            f"the split ({asked}) needs {n_needed} structures, but "
            f"{database.datapath} has {len(database)}"
        )
    # The split depends on the seed alone, so that one seed gives every model the same split.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(torch.initial_seed())
        return [np.array(part, np.int64) for part in strategy.split(database, *counts)]


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as stored:
            return dict(stored)
    except (ValueError, EOFError, BadZipFile) as error:
        raise ValueError(f"the split {path.absolute()} is damaged: {error}") from error


def _load(
    path: Path, database: Database, origin: str | None
) -> tuple[list[np.ndarray], Sequence[int | None]]:
    """Return the parts, and the sizes that were asked for when they were drawn."""
    stored = _read(path)
    if "database" in stored and str(stored["database"]) not in (origin, database.digest):
        raise ValueError(
            f"the data or the way to read it has changed since the split {path.absolute()} was "
            "drawn; repeat the first command on the same files, or choose another run.id"
        )
    parts = [stored[f"{name}_idx"].astype(np.int64) for name in _NAMES]
    indices = np.concatenate(parts)
    if len(indices) and not 0 <= indices.min() <= indices.max() < len(database):
        raise ValueError(
            f"{path} has indices from {indices.min()} to {indices.max()}, but "
            f"{database.datapath} has {len(database)} structures"
        )
    n_shared = len(np.intersect1d(parts[0], np.concatenate(parts[1:])))
    if n_shared:
        raise ValueError(
            f"{path} has {n_shared} structures in both the training set and the validation or "
            "test set; remove them from one"
        )
    return parts, stored["sizes"].tolist() if "sizes" in stored else [len(part) for part in parts]
