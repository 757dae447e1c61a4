"""A cheap teacher labels thousands of structures near the user's, to be learned from first.

With a few hundred frames, a force field's error is set by what it has not seen. The teacher's own
forces may be off by 0.4 eV/Å, and it still shows the shape of the surface.
"""

import hashlib
import logging
import math
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import batched, count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase import Atoms
from schnetpack import properties
from schnetpack.atomistic import PairwiseDistances
from tqdm import tqdm

from ..data.cache import Batch
from ..data.module import CachedDataModule
from ..data.neighbors import SMALL, PairFinder
from ..errors import one_line
from ..inference.model_file import Description
from ..inference.structures import Structure, join_with_pairs
from ..sampling.calculators import Labeller
from ..sampling.store import Store
from ..sampling.trajectories import FRAMES_PER_TRAJECTORY, explore_many, label
from ..units import to_ase
from .stages import TEACHER_BATCH_FACTOR

log = logging.getLogger(__name__)

FOLDER = Path("teacher_frames")  # in the run's folder, until the run is over
_MAX_ATOMS = 100  # for xTB, whose time grows as their cube
_MAX_OWN_FRAMES = 20_000  # With more of the user's, xTB's would add little.
_MAX_FRAMES, _MAX_ATOMS_IN_ALL = 60_000, 2_000_000
_EPOCHS = 8  # With a length in steps, each frame is seen about this often.
_LABELLING_SHARE = 0.15  # of a length that is a time
_N_PROBES = 12
_MAX_DEVIATION = 0.75  # of the teacher's forces from the user's, relative to those
_MAX_WORKERS = 32
_FRAMES_FOR_WORKERS = 1000  # For fewer, starting other processes does not pay.


class Teacher:
    """This labels frames around the training set, and serves them in batches.

    Everything random follows from the run's seed, and no validation or test frame is read.
    """

    def __init__(
        self, labeller: Labeller, data: CachedDataModule, description: Description
    ) -> None:
        self.labeller, self._data, self._description = labeller, data, description
        self._length = to_ase(description.distance_unit)
        self._frames: list[tuple[Structure, float, np.ndarray]] = []

    @property
    def record(self) -> dict[str, Any]:
        """This is what the model's description says of the teacher."""
        return {"name": self.labeller.title, "n_frames": len(self._frames)}

    def obstacle(self, seconds: float) -> str | None:
        """Say why this teacher should not teach on this data in a run of that time, if so."""
        n_frames = len(self._data.train_dataset)
        if properties.forces not in self._description.units:
            return "the run trains on no forces"
        if self.labeller.is_xtb and n_frames > _MAX_OWN_FRAMES:
            return f"the data have over {_MAX_OWN_FRAMES:,} frames of their own"
        if self.labeller.is_xtb and len(self._starts) < 0.9 * n_frames:
            return f"it is for molecules of up to {_MAX_ATOMS} atoms, without a periodic cell"
        if reason := self.labeller.obstacle(max(self._description.elements)):
            return reason
        return self._obstacle_in_probes(seconds)

    def _obstacle_in_probes(self, seconds: float) -> str | None:
        """Label a few of the user's frames, and judge the teacher's speed and its forces."""
        squared_error, squared_size, errors, durations = 0.0, 0.0, [], []
        for row in self._starts[:_N_PROBES]:
            (atoms, _, forces), start = self._own(row), time.monotonic()
            try:
                _, taught = label(self.labeller, atoms)
            except Exception as error:  # A calculator fails in any way.
                errors.append(one_line(error))
                continue
            squared_error += np.nansum((taught - forces) ** 2)
            squared_size += np.nansum(forces**2)
            durations.append(time.monotonic() - start)
            pace = np.mean(durations[1:] or 0)  # The first call may load a model.
            if pace * FRAMES_PER_TRAJECTORY > seconds / 2:
                return f"at {pace:.2g} s a label, a trajectory takes over half of the run"
        if not durations and self.labeller.is_xtb:
            return f"it fails: {errors[0]}"
        if not durations:
            raise ValueError(f"the teacher {self.labeller.title} fails: {errors[0]}")

        deviation = math.sqrt(squared_error / squared_size) if squared_size else math.inf
        if deviation < _MAX_DEVIATION:
            return None
        if self.labeller.is_xtb:
            return f"its forces differ from the data's by {deviation:.0%} of their size"
        log.warning(
            "The forces of the teacher %s differ from the data's by %.0f%% of their size. "
            "Does it give eV and Å?",
            self.labeller.title,
            100 * deviation,
        )
        return None

    def label(self, n_batches: float, seconds: float) -> int:
        """Label what suits so many batches and a run of that time. Either may be infinite.

        Returns the number of trajectories, for `load`.
        """
        mean_atoms = np.mean([len(self._own(row)[0]) for row in self._starts[:100]])
        limits = _MAX_FRAMES, _MAX_ATOMS_IN_ALL / mean_atoms, n_batches * self._batch_size / _EPOCHS
        deadline = time.monotonic() + _LABELLING_SHARE * seconds
        return self._explore(math.ceil(min(limits) / FRAMES_PER_TRAJECTORY), deadline)

    def load(self, n_trajectories: int) -> None:
        """Take up the first trajectories. Any that are no longer on disk are run again."""
        self._explore(n_trajectories, math.inf)
        trajectories = self._store.read()[:n_trajectories]
        own = [self._own(self._start_of(number)) for number in range(n_trajectories)]
        # The teacher has a zero of energy of its own, for each formula, charge and spin.
        gaps: dict[object, list[float]] = {}
        for (atoms, energy, _), each in zip(own, trajectories, strict=True):
            if np.isfinite(gap := energy - each.first_energy):
                gaps.setdefault(_species(atoms), []).append(gap)

        unit, cutoff = self._description.distance_unit, self._description.cutoff
        for (atoms, _, _), each in zip(own, trajectories, strict=True):
            energies = each.energies + np.mean(gaps.get(_species(atoms), np.nan))
            start = Structure.of(atoms, unit, atoms.info)
            for positions, energy, forces in zip(
                each.positions, energies, each.forces, strict=True
            ):
                arrays = start.arrays | {properties.R: (positions - start.center) / self._length}
                structure = replace(start, arrays=arrays)
                if structure.is_periodic or len(atoms) > SMALL:
                    structure = structure.with_pairs(PairFinder(cutoff))
                self._frames.append((structure, energy, forces))
        if not self._frames:
            raise ValueError(f"{self.labeller.title} could label nothing; give task.teacher=none")

    def batch(self, number: int, rank: int, n_ranks: int) -> Batch:
        """Return one rank's part of a batch, with the energies and forces in the labels' units."""
        first = (number * n_ranks + rank) * self._batch_size
        frames = []
        for place in range(first, first + self._batch_size):
            epoch, index = divmod(place, len(self._frames))
            frames.append(self._frames[_order(self._data.seed, epoch, len(self._frames))[index]])
        structures, energies, forces = zip(*frames, strict=True)
        batch = join_with_pairs(structures, PairFinder(self._description.cutoff))
        labels = {"energy": np.array(energies), "forces": np.concatenate(forces)}
        for name, values in labels.items():
            batch[name] = torch.from_numpy(values / to_ase(self._description.units.get(name)))
        return self._data.train_dataset.without_offsets(batch)

    def structures(self) -> Iterator[Batch]:
        """Yield all its frames once, without labels and with the vectors of their pairs."""
        for frames in batched(self._frames, 64):
            batch = join_with_pairs(
                [each[0] for each in frames], PairFinder(self._description.cutoff)
            )
            yield PairwiseDistances()(batch)

    @property
    def lacks_energies(self) -> bool:
        """This says whether some frames have no energy, since their start had none."""
        return any(np.isnan(energy) for _, energy, _ in self._frames)

    @property
    def _batch_size(self) -> int:
        return TEACHER_BATCH_FACTOR * int(self._data.source.batch_size)

    @cached_property
    def _starts(self) -> list[int]:
        """These are the training structures that trajectories start from, in a random order."""
        fits = []
        for batch in self._data.train_dataset.scan([properties.pbc]):
            n_atoms = batch[properties.n_atoms]
            is_molecule = ~batch[properties.pbc].view(-1, 3).any(dim=1) & (n_atoms <= _MAX_ATOMS)
            fits.append(is_molecule | (not self.labeller.is_xtb))
        rows = torch.cat(fits).nonzero()[:, 0].numpy()
        return list(np.random.default_rng(self._data.seed).permutation(rows))

    def _start_of(self, trajectory: int) -> int:
        return self._starts[trajectory % len(self._starts)]

    def _own(self, row: int) -> tuple[Atoms, float, np.ndarray]:
        """Return a training structure with its energy and forces, which may be NaN, in eV and Å."""
        part, units = self._data.train_dataset, self._data.database.units
        stored = part.cache.structure(part.rows[row])
        energy = stored["energy"].item() * to_ase(units["energy"]) if "energy" in stored else np.nan
        forces = stored["forces"].numpy() * to_ase(units["forces"])
        return self._data.database.atoms_of(stored), energy, forces

    @cached_property
    def _store(self) -> Store:
        rows = self._data.train_dataset.rows
        identity = repr((self._data.database.digest, self._data.seed, self.labeller.name))
        return Store(FOLDER / hashlib.sha256(identity.encode() + rows.tobytes()).hexdigest()[:20])

    def _explore(self, n_trajectories: int, deadline: float) -> int:
        """Run trajectories until the store has that many or the time is up. Return their number."""
        first, seconds_spent = self._store.size()
        if first >= n_trajectories:
            return n_trajectories

        def is_wanted(number: int) -> bool:
            has_time = time.monotonic() + seconds_spent < deadline
            return number < n_trajectories and (has_time or number == 0)

        def jobs() -> Iterator[tuple[Atoms, list[int], int]]:
            for number in takewhile(is_wanted, count(first)):
                atoms = self._own(self._start_of(number))[0]
                yield atoms, [self._data.seed, number], FRAMES_PER_TRAJECTORY

        is_large = (n_trajectories - first) * FRAMES_PER_TRAJECTORY > _FRAMES_FOR_WORKERS
        n_workers = (
            min(_MAX_WORKERS, torch.get_num_threads()) if is_large and self.labeller.is_xtb else 1
        )
        total = n_trajectories if math.isinf(deadline) else None
        done = explore_many(self.labeller, jobs(), n_workers)
        title = f"Labelling with {self.labeller.title}"
        bar = tqdm(done, title, total, initial=first, unit=" trajectories", disable=None)
        n_stored = first
        for trajectories in batched(bar, 8 * n_workers):
            self._store.write(n_stored, trajectories)
            n_stored += len(trajectories)
        return n_stored


def remove_labels() -> None:
    """Delete the teacher's frames from the run's folder."""
    shutil.rmtree(FOLDER, ignore_errors=True)


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, n_frames: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, n_frames]).permutation(n_frames)


def _species(atoms: Atoms) -> object:
    return atoms.get_chemical_formula(), *atoms.info.values()
