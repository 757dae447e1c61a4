"""One partition of the data, served from the cache."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from schnetpack.data.loader import _atoms_collate_fn
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from ..files import sole_writer
from . import cache
from .cache import Batch, Cache, Chunk
from .database import Database
from .fields import ReceptiveFields
from .transforms import Stages, remove_offsets

log = logging.getLogger(__name__)

_CHUNK = 1000  # structures
# In a batch whose last structure only evens out the ranks, and must not count.
FILLER = "_has_filler"


def label_key(name: str) -> str:
    """Where a test batch keeps the label `name` as the database has it, offsets included."""
    return f"_label_{name}"


def unchanged(item: Any) -> Any:
    return item


def n_workers(wanted: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(wanted, cores or 1)


def open_cache(root: Path, database: Database, indices: np.ndarray, stages: Stages) -> Cache:
    """The structures at `indices` after the cached transforms, built if no run has yet."""
    shape = [
        cache.LAYOUT_VERSION,
        database.digest,
        database.distance_conversion,
        {name: database.conversions[name] for name in database.load_properties},
        stages.signature,
    ]
    key = hashlib.sha256(json.dumps(shape).encode() + indices.tobytes()).hexdigest()
    folder = root / f"{Path(database.datapath).stem}-{key[:20]}"
    if (found := _if_whole(folder)) is not None:
        return found
    with sole_writer(folder):
        if _if_whole(folder) is None:
            if folder.exists():
                log.warning("The cache %s is damaged, and is built again.", folder)
                shutil.rmtree(folder)
            cache.write(folder, _chunks(database, indices, stages))
    return Cache(folder)


def _if_whole(folder: Path) -> Cache | None:
    """Open a cache, unless it or one of its files is missing or cut short."""
    try:
        return Cache(folder)
    except (FileNotFoundError, EOFError, ValueError):
        return None


def _chunks(database: Database, indices: np.ndarray, stages: Stages) -> Iterator[Chunk]:
    groups: Any = [indices[start : start + _CHUNK] for start in range(0, len(indices), _CHUNK)]
    loader = DataLoader(
        groups,
        batch_size=None,
        collate_fn=partial(_transform, database, stages),
        generator=torch.Generator(),  # so that a run's random numbers do not depend on the cache
        num_workers=n_workers(min(len(groups) // 4, 16)),
    )
    with tqdm(desc="Caching", total=len(indices), unit=" structures") as progress:
        for group, chunk in zip(groups, loader, strict=True):
            yield chunk
            progress.update(len(group))


def _transform(database: Database, stages: Stages, group: np.ndarray) -> Chunk:
    indices = group.tolist()
    samples = list(database.read(indices))
    for transform in stages.cached:
        if isinstance(transform, ReceptiveFields):
            with suppress(ValueError):  # one by one, the structure at fault is found
                samples = [s for part in batched(samples, 100) for s in transform.for_each(part)]
                continue
        for place, index in enumerate(indices):
            try:
                samples[place] = transform(samples[place])
            except ValueError as error:
                row = database.ids[index]
                raise ValueError(f"row {row} of {database.datapath}: {error}") from None
    return cache.pack(samples)


class Partition(Dataset[Batch]):
    """Indexed by an integer it gives a structure; a `DataLoader` gets whole batches from it."""

    def __init__(
        self, database: Database, cache: Cache, rows: np.ndarray, stages: Stages, keep_labels: bool
    ) -> None:
        self.database, self.cache, self.rows, self.stages = database, cache, rows, stages
        self.kept_labels = database.load_properties if keep_labels else []

    @property
    def atomrefs(self) -> dict[str, Tensor]:
        return self.database.atomrefs

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Batch:
        sample = self._with_labels(self.cache.structure(self.rows[index]))
        for transform in (*self.stages.per_structure, *self.stages.offsets):
            sample = transform(sample)
        return sample

    def __getitems__(self, indices: Sequence[int]) -> Batch:
        """A last index that is too large by the length asks for that structure as a `FILLER`."""
        if indices[-1] >= len(self):
            batch = self.__getitems__([*indices[:-1], indices[-1] - len(self)])
            return batch | {FILLER: torch.ones(1, dtype=torch.bool)}
        if self.stages.per_structure:
            return dict(_atoms_collate_fn([self[index] for index in indices]))
        batch = self._with_labels(self.cache.batch(self.rows[indices]))
        for settings in self.stages.offsets:
            remove_offsets(settings, batch)
        return batch

    def scan(self, keys: Collection[str]) -> Iterator[Batch]:
        """One quick pass over `keys`, with no transform but the cached ones."""
        for start in range(0, len(self), 4096):
            yield self.cache.batch(self.rows[start : start + 4096], keys)

    def _with_labels(self, batch: Batch) -> Batch:
        return batch | {label_key(name): batch[name].clone() for name in self.kept_labels}
