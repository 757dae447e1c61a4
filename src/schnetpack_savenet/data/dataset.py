"""The training, validation and test sets are each a `Partition`, served from the cache."""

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
from schnetpack.transform import RemoveOffsets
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
# This key marks a batch whose last structure only evens out the ranks, and must not count.
FILLER = "_has_filler"


def label_key(name: str) -> str:
    """Return where a test batch keeps the label `name` as the database has it, with its offsets."""
    return f"_label_{name}"


def unchanged(item: Any) -> Any:
    return item


def n_workers(wanted: int) -> int:
    """Return `wanted`, or the number of cores that this process may use if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(wanted, cores or 1)


def open_cache(root: Path, database: Database, indices: np.ndarray, stages: Stages) -> Cache:
    """Return the cache of the structures at `indices`, and build it if no run has yet.

    Args:
        root: the folder that holds all caches.
        database: where the structures come from.
        indices: which of them to store.
        stages: the transforms, of which the cached ones are applied.
    """
    shape = [
        cache.LAYOUT_VERSION,
        database.digest,
        database.distance_conversion,
        {name: database.conversions[name] for name in database.load_properties},
        stages.signature,
    ]
    key = hashlib.sha256(json.dumps(shape).encode() + indices.tobytes()).hexdigest()
    folder = root / f"{Path(database.datapath).stem}-{key[:20]}"
    found = _if_whole(folder)
    if found is not None:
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
    log.info("Caching %d structures.", len(indices))
    with tqdm(total=len(indices), unit=" structures", leave=False, disable=None) as progress:
        for group, chunk in zip(groups, loader, strict=True):
            yield chunk
            progress.update(len(group))


def _transform(database: Database, stages: Stages, group: np.ndarray) -> Chunk:
    indices = group.tolist()
    samples = list(database.read(indices))
    for transform in stages.cached:
        if isinstance(transform, ReceptiveFields):
            with suppress(ValueError):  # one by one, the structure at fault is found
                transformed = []
                for part in batched(samples, 100):
                    transformed += transform.for_each(part)
                samples = transformed
                continue
        for place, index in enumerate(indices):
            try:
                samples[place] = transform(samples[place])
            except ValueError as error:
                row = database.ids[index]
                raise ValueError(f"row {row} of {database.datapath}: {error}") from None
    return cache.pack(samples)


class Partition(Dataset[Batch]):
    """This gives a structure for an integer index, and whole batches to a `DataLoader`.

    Args:
        database: where the structures come from.
        cache: the structures after the cached transforms.
        rows: those of the cache that belong to this partition.
        stages: the transforms.
        keep_labels: whether to keep a copy of each label as the database has it, at `label_key`.
    """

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
        """Return a batch. A last index too large by the length makes that structure a `FILLER`."""
        if indices[-1] >= len(self):
            batch = self.__getitems__([*indices[:-1], indices[-1] - len(self)])
            return batch | {FILLER: torch.ones(1, dtype=torch.bool)}
        if self.stages.per_structure:
            return dict(_atoms_collate_fn([self[index] for index in indices]))
        return self.without_offsets(self._with_labels(self.cache.batch(self.rows[indices])))

    def without_offsets(self, batch: Batch) -> Batch:
        """Apply each `RemoveOffsets` of the transforms to the batch, if that has its label."""
        for settings in (*self.stages.per_structure, *self.stages.offsets):
            if isinstance(settings, RemoveOffsets) and settings._property in batch:
                remove_offsets(settings, batch)
        return batch

    def scan(self, keys: Collection[str]) -> Iterator[Batch]:
        """Yield batches of `keys` in one quick pass, with no transform but the cached ones."""
        for start in range(0, len(self), 4096):
            yield self.cache.batch(self.rows[start : start + 4096], keys)

    def _with_labels(self, batch: Batch) -> Batch:
        return batch | {label_key(name): batch[name].clone() for name in self.kept_labels}
