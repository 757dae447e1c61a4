"""From ASE's `Atoms` to the batch that a model takes."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from ase import Atoms
from ase.data import atomic_masses, chemical_symbols
from schnetpack import properties
from torch import Tensor

from ..data.neighbors import find_pairs
from ..units import conversion
from .model_file import Description

_MIN_DISTANCE = 0.01  # Å; H2 is 74 times as long

# The keys of `atoms.info` that state each condition.
_INFO_KEYS = {
    properties.total_charge: ("total_charge", "charge"),
    properties.spin_multiplicity: ("spin_multiplicity", "spin"),
}


def conditions_of(atoms: Atoms) -> dict[str, float]:
    """The total charge, and the spin multiplicity if it is stated."""
    found = {properties.total_charge: 0.0}
    if atoms.has("initial_charges"):  # partial charges from files are rounded
        found[properties.total_charge] = round(float(atoms.get_initial_charges().sum()), 1)
    for name, keys in _INFO_KEYS.items():
        for key in reversed(keys):
            if key in atoms.info:
                found[name] = float(atoms.info[key])
    return found


def center_of(atoms: Atoms) -> np.ndarray:
    """The centre of mass, with the standard masses that training uses."""
    masses = atomic_masses[atoms.numbers]
    return np.asarray(masses @ atoms.positions / masses.sum())


def to_arrays(atoms: Atoms, description: Description) -> dict[str, np.ndarray]:
    """One structure, checked, centred, with its pairs, in the model's unit of length."""
    if len(atoms) == 0:
        raise ValueError("it has no atoms")
    if unseen := set(atoms.numbers.tolist()) - set(description.elements):
        raise ValueError(
            f"it contains {_symbols(unseen)}, but the model was trained on "
            f"{_symbols(description.elements)}"
        )
    arrays = {}
    stated = conditions_of(atoms)
    for name, seen in description.conditions.items():
        if name not in stated and len(seen) > 1:
            raise ValueError(f"the model needs atoms.info[{name!r}], one of {seen}")
        value = stated.get(name, seen[0])
        if value not in seen:
            raise ValueError(f"its {name} is {value:g}, but the model was trained on {seen}")
        arrays[name] = np.array([value])

    scale = conversion("Ang", description.distance_unit)
    positions, cell = (atoms.positions - center_of(atoms)) * scale, atoms.cell.array * scale
    i, j, offsets = find_pairs(positions, cell, atoms.pbc, description.cutoff)
    r_ij = positions.take(j, axis=0) - positions.take(i, axis=0) + offsets
    squares = np.einsum("pa,pa->p", r_ij, r_ij)
    if len(i) and squares.min() < (_MIN_DISTANCE * scale) ** 2:
        pair = squares.argmin()
        raise ValueError(
            f"atoms {min(i[pair], j[pair])} and {max(i[pair], j[pair])} coincide: "
            f"they are {squares[pair] ** 0.5 / scale:.2g} Å apart"
        )
    return arrays | {
        properties.n_atoms: np.array([len(atoms)]),
        properties.Z: atoms.numbers.astype(np.int64),
        properties.R: positions,
        properties.cell: cell[None],
        properties.pbc: atoms.pbc,
        properties.idx_i: i,
        properties.idx_j: j,
        properties.offsets: offsets,
    }


def join(structures: Sequence[dict[str, np.ndarray]]) -> dict[str, Tensor]:
    """The results of `to_arrays` as one batch, in float64."""
    arrays = {key: np.concatenate([each[key] for each in structures]) for key in structures[0]}
    n_atoms, numbers = arrays[properties.n_atoms], np.arange(len(structures))
    n_pairs = [len(each[properties.idx_i]) for each in structures]
    first_atom = np.repeat(n_atoms.cumsum() - n_atoms, n_pairs)
    arrays[properties.idx_i] += first_atom
    arrays[properties.idx_j] += first_atom
    arrays |= {properties.idx: numbers, properties.idx_m: np.repeat(numbers, n_atoms)}
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


def narrow(batch: dict[str, Tensor], dtype: torch.dtype, exact: bool = True) -> dict[str, Tensor]:
    """Cast a float64 batch to `dtype`.

    With `exact`, the pair offsets take up the rounding of the positions, so that a model's
    R[j] - R[i] + offsets is as accurate in a large system as in a small one.
    """
    narrowed = {
        key: value.to(dtype) if value.is_floating_point() else value for key, value in batch.items()
    }
    if exact and batch[properties.R].dtype != dtype and properties.idx_i in batch:
        i, j = batch[properties.idx_i], batch[properties.idx_j]
        wide, rounded = (
            each[properties.R].index_select(0, j) - each[properties.R].index_select(0, i)
            for each in (batch, narrowed)
        )
        narrowed[properties.offsets] = (wide + batch[properties.offsets] - rounded).to(dtype)
    return narrowed


def _symbols(numbers: Collection[int]) -> str:
    return ", ".join(sorted(chemical_symbols[number] for number in numbers))
