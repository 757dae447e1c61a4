"""ASE's `Atoms` are turned here into the batch that a model takes."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.data import atomic_masses
from schnetpack import properties
from torch import Tensor

from ..data.neighbors import SMALL, PairFinder
from ..io.bonds import NO_BONDS, stated_bonds
from ..keys import SUMMED_GRADIENTS
from ..units import conversion

type Arrays = dict[str, np.ndarray]

_PAIRS = properties.idx_i, properties.idx_j, properties.offsets


@lru_cache(maxsize=1)  # A simulation asks for the same in every step.
def _lasting(composition: tuple[Any, ...]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the arrays that stay as the atoms move, and each atom's share of the mass."""
    packed_numbers, packed_pbc, *conditions = composition
    numbers = np.frombuffer(packed_numbers, np.int64)
    arrays = {name: np.array([value], np.float64) for name, value in conditions}
    arrays |= {
        properties.n_atoms: np.array([len(numbers)]),
        properties.Z: numbers,
        properties.pbc: np.frombuffer(packed_pbc, bool).copy(),
    }
    masses = atomic_masses[numbers]
    return arrays, masses / masses.sum()


@dataclass(frozen=True)
class Structure:
    """This is one structure, checked, centred, and in the model's unit of length."""

    arrays: dict[str, np.ndarray]
    center: np.ndarray  # of mass, with the standard masses that training uses, in Å
    volume: float  # of the cell, or 0
    composition: Hashable = None  # the elements, the periodic directions, charge and spin

    @classmethod
    def of(cls, atoms: Atoms, distance_unit: str, conditions: Mapping[str, float]) -> "Structure":
        """Return `atoms` centred on their centre of mass, and converted to `distance_unit`.

        `conditions` are the total charge and, if the model knows any, the multiplicity.
        """
        numbers = atoms.numbers.astype(np.int64, copy=False)
        composition = numbers.tobytes(), atoms.pbc.tobytes(), *conditions.items()
        lasting, weights = _lasting(composition)
        scale = conversion("Ang", distance_unit)
        center = weights.dot(atoms.positions)
        positions, cell = atoms.positions - center, atoms.cell.array * scale
        if scale != 1:
            positions *= scale
        arrays = {**lasting, properties.R: positions, properties.cell: cell[None]}
        volume = abs(float(np.linalg.det(cell))) if np.count_nonzero(cell) else 0.0
        return cls(arrays, center, 0.0 if volume <= 1e-12 else volume, composition)

    def with_pairs(self, finder: PairFinder) -> "Structure":
        """Return the structure with its neighbour list."""
        found = finder(*self.geometry)
        return replace(self, arrays=self.arrays | dict(zip(_PAIRS, found, strict=True)))

    def with_bonds(self, atoms: Atoms) -> "Structure":
        """Add the bonds that `atoms`, the structure's source, states. A CCN may read them."""
        bonds = stated_bonds(atoms)
        if not bonds:
            raise ValueError(NO_BONDS)
        return replace(self, arrays=self.arrays | bonds)

    @property
    def geometry(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """These are the positions, the cell and the periodic directions."""
        arrays = self.arrays
        return arrays[properties.R], arrays[properties.cell][0], arrays[properties.pbc]

    @property
    def has_volume(self) -> bool:
        return self.volume > 0

    @property
    def is_finite(self) -> bool:
        """This says whether the positions and the cell are free of NaN and infinity."""
        return math.isfinite(sum(self.center.tolist()) + self.volume)

    @property
    def identity(self) -> Hashable:
        """This is all that a simulation leaves as it is."""
        return self.has_volume, self.composition

    @property
    def n_atoms(self) -> int:
        return len(self.arrays[properties.Z])

    @property
    def size(self) -> int:
        """This measures the work and the memory that the structure takes."""
        if properties.idx_i in self.arrays:
            return self.n_atoms + len(self.arrays[properties.idx_i])
        return self.n_atoms * min(self.n_atoms, SMALL)

    @property
    def is_periodic(self) -> bool:
        return bool(np.count_nonzero(self.arrays[properties.pbc]))

    @property
    def charge(self) -> float:
        return float(self.arrays[properties.total_charge][0])


def join(structures: Sequence[Structure]) -> dict[str, Tensor]:
    """Join structures into one batch, in float64."""
    parts = [structure.arrays for structure in structures]
    arrays = {}
    for key in parts[0]:
        arrays[key] = np.concatenate([part[key] for part in parts])
    n_atoms = arrays[properties.n_atoms]
    indices = np.arange(len(parts))
    if properties.idx_i in arrays:
        first = np.repeat(n_atoms.cumsum() - n_atoms, [len(p[properties.idx_i]) for p in parts])
        arrays[properties.idx_i] += first
        arrays[properties.idx_j] += first
    arrays |= {properties.idx: indices, properties.idx_m: np.repeat(indices, n_atoms)}
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


def join_with_pairs(structures: Sequence[Structure], finder: PairFinder) -> dict[str, Tensor]:
    """Return one batch with pairs. Each structure either has its pairs or is a small molecule."""
    if len(structures) == 1 or any(_has_pairs(each) for each in structures):
        return join([each if _has_pairs(each) else each.with_pairs(finder) for each in structures])
    batch = join(structures)
    found = finder.in_molecules(batch[properties.R].numpy(), batch[properties.n_atoms].numpy())
    return batch | dict(zip(_PAIRS, map(torch.from_numpy, found), strict=True))


def _has_pairs(structure: Structure) -> bool:
    return properties.idx_i in structure.arrays


def cast_batch(batch: dict[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    """Cast a float64 batch to `dtype`, for a model that gives at most forces, stress and Hessian.

    The pair offsets take up the rounding of the positions, so that a model's
    R[j] - R[i] + offsets is as accurate in a large system as in a small one.
    """
    cast = {
        key: value.to(dtype) if value.is_floating_point() else value for key, value in batch.items()
    }
    if batch[properties.R].dtype != dtype and properties.idx_i in batch:
        i, j = batch[properties.idx_i], batch[properties.idx_j]
        exact = batch[properties.R].index_select(0, j) - batch[properties.R].index_select(0, i)
        rounded = cast[properties.R].index_select(0, j) - cast[properties.R].index_select(0, i)
        cast[properties.offsets] = (exact + batch[properties.offsets] - rounded).to(dtype)
    cast[SUMMED_GRADIENTS] = torch.ones((), dtype=torch.bool, device="cpu")
    return cast
