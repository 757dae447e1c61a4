"""Dividing a database into training, validation and test structures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from schnetpack.data import SplittingStrategy

from ..files import by_rename
from .database import Database

_NAMES = ("train", "val", "test")

type Size = int | float | None


def split(
    database: Database, sizes: Sequence[Size], strategy: SplittingStrategy, path: Path | None
) -> list[np.ndarray]:
    """The three index arrays, from the file at `path` if it exists, else drawn and stored there.

    A size is a count, a fraction of the database, or None for the rest.
    """
    counts = [count_of(size, len(database)) for size in sizes]
    if path is not None and path.exists():
        parts = _load(path, database)
    else:
        parts = _draw(database, counts, strategy)
    for name, count, part in zip(_NAMES, counts, parts, strict=True):
        if count is not None and count != len(part):
            source = path if path is not None and path.exists() else "the splitting strategy"
            raise ValueError(f"data.num_{name} asks for {count}, but {source} gives {len(part)}")
    if not len(parts[0]):
        raise ValueError(f"data.num_train leaves none of {len(database)} structures to train on")

    if path is not None and not path.exists():
        with by_rename(path) as draft, draft.open("wb") as file:
            train, val, test = parts
            np.savez(file, train_idx=train, val_idx=val, test_idx=test, database=database.digest)
    return parts


def count_of(size: Size, total: int) -> int | None:
    if size is None or size < 0:
        return None
    return int(size * total) if isinstance(size, float) and size <= 1 else int(size)


def _draw(
    database: Database, counts: Sequence[int | None], strategy: SplittingStrategy
) -> list[np.ndarray]:
    if counts[0] is None or counts[1] is None:
        raise ValueError("set data.num_train and data.num_val, or give a data.split_file")
    if sum(count or 0 for count in counts) > len(database):
        asked = ", ".join(f"num_{n}={c}" for n, c in zip(_NAMES, counts, strict=True) if c)
        raise ValueError(
            f"the split ({asked}) needs {sum(count or 0 for count in counts)} structures, but "
            f"{database.datapath} has {len(database)}"
        )
    # From the seed alone: the same seed then gives every model the same split.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(torch.initial_seed())
        return [np.array(part, np.int64) for part in strategy.split(database, *counts)]


def _load(path: Path, database: Database) -> list[np.ndarray]:
    with np.load(path) as stored:
        if "database" in stored and stored["database"] != database.digest:
            raise ValueError(
                f"{database.datapath} has changed since the split {path} was drawn from it; "
                "start a new run"
            )
        parts = [stored[f"{name}_idx"].astype(np.int64) for name in _NAMES]
    indices = np.concatenate(parts)
    if len(indices) and not 0 <= indices.min() <= indices.max() < len(database):
        raise ValueError(
            f"{path} has indices from {indices.min()} to {indices.max()}, but "
            f"{database.datapath} has {len(database)} structures"
        )
    return parts
