"""Any SchNetPack data module can be served from the cache."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from schnetpack import properties
from schnetpack.atomistic import PairwiseDistances
from schnetpack.data import AtomsDataModule
from schnetpack.datasets import QM9
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from ..protocols import HasReferences
from . import qm9
from .cache import Batch
from .database import Database
from .dataset import Partition, n_workers, open_cache, unchanged
from .generated import GeneratedData
from .splits import split
from .statistics import each_atom, fit_elements, mean_over_atoms, scalar_labels
from .transforms import Stages, remove_offsets


class _EpochSampler(DistributedSampler[int]):
    """The order, and the seeds of loader workers, depend only on the run's seed and the epoch."""

    generator: torch.Generator
    trainer: Trainer | None

    def set_epoch(self, epoch: int) -> None:
        # After resuming a run whose length is in steps, Lightning passes a number that is too high.
        epoch = self.trainer.current_epoch if self.trainer else epoch
        super().set_epoch(epoch)
        self.generator.manual_seed(self.seed + epoch)

    def __iter__(self) -> Iterator[int]:
        """Go through this rank's indices, with any repeated structure marked as a filler.

        Torch repeats structures to give all ranks equally many.
        """
        indices = list(super().__iter__())
        length = len(self.dataset)  # type: ignore[arg-type]
        if indices and self.total_size - self.num_replicas + self.rank >= length:
            indices[-1] += length
        return iter(indices)


class CachedDataModule(LightningDataModule):
    """This serves the data of a SchNetPack data module, whose deterministic transforms run once.

    Batches hold float64; the task casts them.

    Args:
        source: it gives the database, the split, the transforms and the batch sizes.
        cache_dir: where the transformed structures are kept; by default beside the database.
        launch_dir: where relative paths start.
        first: transforms that come before those of `source`.
    """

    train_dataset: Partition
    val_dataset: Partition
    test_dataset: Partition

    def __init__(
        self,
        source: AtomsDataModule,
        cache_dir: str | Path | None = None,
        launch_dir: str | Path = ".",
        first: Sequence[torch.nn.Module] = (),
    ) -> None:
        super().__init__()
        self.first = first
        self.source = source
        self.seed = torch.initial_seed() % 2**32
        self.launch_dir = Path(launch_dir)
        self.split_file = Path(source.split_file) if source.split_file else None
        if self.split_file and self.split_file != Path("split.npz"):  # which is the run's own
            self.split_file = Path(launch_dir, self.split_file)
        if isinstance(source, GeneratedData) and self.split_file:
            source.follow(self.split_file)
        self.datapath = Path(launch_dir, Path(source.datapath).expanduser()).resolve()
        source.datapath = str(self.datapath)
        cache_dir = source.data_workdir or cache_dir or self.datapath.parent / "cache"
        self.cache_dir = Path(launch_dir, cache_dir).resolve()
        self._fitted_references: dict[str, Tensor] = {}
        self.finish_batch: Callable[[Any], Batch] = unchanged  # the last step on the host

    @property
    def equilibrium_only(self) -> bool:
        return isinstance(self.source, QM9)

    @property
    def title(self) -> str:
        """People recognise the data by this name. It has no folders, which may be private."""
        return self.source.name if isinstance(self.source, GeneratedData) else self.datapath.name

    @property
    def cutoffs(self) -> list[float]:
        """These are the cutoffs of the neighbour lists."""
        return [each._cutoff for each in self.source.train_transforms if hasattr(each, "_cutoff")]

    def prepare_data(self) -> None:
        if isinstance(self.source, QM9) and self.source.remove_uncharacterized:
            qm9.build(self.datapath)
        else:
            self.source.prepare_data()

    def setup(self, stage: str | None = None) -> None:
        if hasattr(self, "database"):
            return
        source = self.source
        database = Database(
            self.datapath, source.load_properties, source.property_units, source.distance_unit
        )
        parts = self._split(database)
        indices = np.unique(np.concatenate(parts))
        lists = source.train_transforms, source.val_transforms, source.test_transforms
        partitions = []
        for part, transforms in zip(parts, lists, strict=True):
            stages = Stages.of([*self.first, *transforms])
            cache = open_cache(self.cache_dir, database, indices, stages)
            rows = np.searchsorted(indices, part)
            is_test = part is parts[2]
            partitions.append(Partition(database, cache, rows, stages, keep_labels=is_test))
        self.train_dataset, self.val_dataset, self.test_dataset = partitions
        self.database = database
        if isinstance(source, GeneratedData):
            sizes = torch.cat([batch[properties.n_atoms] for batch in self.train_dataset.scan([])])
            source.choose_batch_sizes(float(sizes.double().mean()))
        for transform in dict.fromkeys(chain.from_iterable(lists)):  # each only once
            transform.datamodule(self)

    def _split(self, database: Database) -> list[np.ndarray]:
        """Return the split that the first rank draws.

        Without a seed in the config, each rank has its own.
        """
        source = self.source
        parts = []
        if self.trainer is None or self.trainer.is_global_zero:
            sizes = [source.num_train, source.num_val, source.num_test]
            origin = None
            if isinstance(source, GeneratedData):
                sizes = source.split_sizes(database)
                # Such a database can be made again from the same input, though not bit for bit.
                origin = f"{self.datapath.stem} {len(database)}"
            parts = split(database, sizes, source.splitting, self.split_file, origin)
        if self.trainer is not None:
            parts, self.seed = self.trainer.strategy.broadcast((parts, self.seed))
        return parts

    def teardown(self, stage: str) -> None:
        source = self.source
        for transform in (
            *source.train_transforms,
            *source.val_transforms,
            *source.test_transforms,
        ):
            transform.teardown()

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seed = state_dict["seed"]

    def train_dataloader(self) -> DataLoader[Batch]:
        source, data = self.source, self.train_dataset
        if source.train_sampler_cls is None:
            return self._loader(data, source.batch_size, source.num_workers, shuffle=True)
        arguments = source.train_sampler_args or {}
        n_ranks = self.trainer.world_size if self.trainer else 1
        share = math.ceil(len(data) / n_ranks)
        sampler = source.train_sampler_cls(data_source=data, num_samples=share, **arguments)
        return DataLoader(data, source.batch_size, sampler=sampler, collate_fn=self.finish_batch)

    def val_dataloader(self) -> DataLoader[Batch]:
        source = self.source
        return self._loader(self.val_dataset, source.val_batch_size, source.num_val_workers)

    def test_dataloader(self) -> DataLoader[Batch]:
        """Return the whole test set on every rank, so that each structure counts exactly once."""
        source, data = self.source, self.test_dataset
        return self._loader(data, source.test_batch_size, source.num_test_workers, shared=False)

    def _loader(
        self, data: Partition, size: int, workers: int, shuffle: bool = False, shared: bool = True
    ) -> DataLoader[Batch]:
        trainer = self.trainer
        n_ranks = trainer.world_size if trainer and shared else 1
        rank = trainer.global_rank if trainer and shared else 0
        sampler = _EpochSampler(data, n_ranks, rank, shuffle=shuffle, seed=self.seed)
        sampler.generator = torch.Generator()
        sampler.trainer = trainer
        sampler.set_epoch(0)
        on_gpu = bool(trainer and trainer.strategy.root_device.type == "cuda")
        if not data.stages.per_structure:
            # The cache outruns a CPU, from which workers would only take cores. For a GPU, two
            # keep batches ready while this process launches kernels.
            workers = min(workers, 2) if on_gpu else 0
        return DataLoader(
            data,
            size,
            sampler=sampler,
            generator=sampler.generator,
            collate_fn=self.finish_batch,
            num_workers=n_workers(workers),
            # Random transforms need new workers, with new seeds, in every epoch.
            persistent_workers=workers > 0 and not data.stages.per_structure,
            pin_memory=on_gpu,
        )

    def scan(self, names: Sequence[str], with_offsets: bool = True) -> Iterator[Batch]:
        """Yield batches of the training structures' elements, positions and labels `names`.

        `with_offsets=False` takes out what `RemoveOffsets` transforms take out in training.
        """
        self.database.require(names)
        if unloaded := set(names) - set(self.database.load_properties):
            raise ValueError(f"data.load_properties lacks {', '.join(unloaded)}")
        stages = self.train_dataset.stages
        removals = [
            each
            for each in (*stages.per_structure, *stages.offsets)
            if not with_offsets and getattr(each, "_property", None) in names
        ]
        for batch in self.train_dataset.scan([properties.Z, properties.R, *names]):
            for settings in removals:
                remove_offsets(settings, batch)
            yield batch

    def fit_references(self, head: HasReferences) -> None:
        """Fit a head's references to the training labels, and its scale to what they leave."""
        name = head.output_key
        prior = self.database.atomrefs.get(name)
        head.references, spread = fit_elements(
            lambda: self.scan([name], with_offsets=False), name, head.weights, prior
        )
        # With fewer structures than elements the fit is perfect, and says nothing of the scale.
        head.scale.fill_(spread if spread > 1e-9 else 1.0)

    def training_labels(self) -> list[str]:
        """Return the labels that at least one training structure has."""
        return [
            name
            for name in self.database.load_properties
            if any(not batch[name].isnan().all() for batch in self.train_dataset.scan([name]))
        ]

    def incomplete_labels(self, names: Iterable[str]) -> set[str]:
        """Return those of `names` that some structure lacks."""
        incomplete = set()
        for name in set(names) & set(self.database.load_properties):
            for part in (self.train_dataset, self.val_dataset, self.test_dataset):
                if any(batch[name].isnan().any() for batch in part.scan([name])):
                    incomplete.add(name)
        return incomplete

    def with_pair_vectors(self) -> Iterator[Batch]:
        """Yield all training structures in batches, with the vectors of their pairs."""
        for indices in batched(range(len(self.train_dataset)), 32):
            yield PairwiseDistances()(self.train_dataset.__getitems__(list(indices)))

    def sample(self, n_batches: int = 200) -> Iterator[Batch]:
        """Yield the first training batches, a random sample, as the model would get them."""
        indices = range(len(self.train_dataset))
        for each in islice(batched(indices, self.source.batch_size), n_batches):
            yield self.finish_batch(self.train_dataset.__getitems__(list(each)))

    # SchNetPack's offset transforms call the two methods below.

    def get_atomrefs(self, property: str, is_extensive: bool) -> dict[str, Tensor]:
        """Return a reference value for each element, fitted to the training set."""
        weights = each_atom if is_extensive else mean_over_atoms
        prior = self.database.atomrefs.get(property)
        references, _ = fit_elements(lambda: self.scan([property]), property, weights, prior)
        self._fitted_references[property] = references
        return {property: references}

    def get_stats(
        self, property: str, divide_by_atoms: bool, remove_atomref: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the mean and the standard deviation of a label over the training set."""
        references = (self.database.atomrefs | self._fitted_references).get(property)
        parts = []
        for batch in self.scan([property]):
            values = scalar_labels(batch, property)
            n_atoms = batch[properties.n_atoms]
            if remove_atomref and references is not None:
                sums = batch[properties.idx_m].bincount(references[batch[properties.Z]])
                values = values - (sums if divide_by_atoms else sums / n_atoms)
            parts.append(values / n_atoms if divide_by_atoms else values)
        values = torch.cat(parts)
        deviation, mean = torch.std_mean(values[~values.isnan()], correction=0)
        return mean, deviation
