"""The census keeps a few numbers for each imported row, so that the checks need not read them."""

from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from ase import Atoms

from ..electronic import State
from ..labels import ENERGY, FORCES, STRESS
from ..limits import N_ELEMENTS

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Row(NamedTuple):
    """A row of the database has a structure, and labels by their names."""

    atoms: Atoms
    labels: Mapping[str, np.ndarray]


type ReadRow = Callable[[int], Row]


@dataclass(frozen=True)
class Species:
    """Structures are of one species if they share formula, charge and multiplicity."""

    numbers: bytes  # sorted, one byte each
    charge: float
    high_spin: int | None  # as in `State`


class Census:
    """This keeps arrays with an entry for each row. NaN stands for a label that a row lacks."""

    def __init__(self) -> None:
        self._species: dict[Species, int] = {}
        self._species_of, self._energies = array("i"), array("d")
        self._forces, self._stresses = array("f"), array("f")

    def add(self, atoms: Atoms, state: State, labels: Mapping[str, np.ndarray]) -> None:
        """Note the next row."""
        numbers = bytes(sorted(atoms.numbers.tolist()))
        species = Species(numbers, state.charge or 0.0, state.high_spin)
        self._species_of.append(self._species.setdefault(species, len(self._species)))
        self._energies.append(labels[ENERGY.name][0] if ENERGY.name in labels else np.nan)
        for largest, name in ((self._forces, FORCES.name), (self._stresses, STRESS.name)):
            largest.append(float(abs(labels[name]).max()) if name in labels else np.nan)

    def __len__(self) -> int:
        return len(self._species_of)

    @property
    def species(self) -> list[Species]:
        return list(self._species)

    @property
    def species_of(self) -> np.ndarray:
        """Each row's species is given by its index in `species`."""
        return np.asarray(self._species_of)

    @property
    def energies(self) -> np.ndarray:
        return np.asarray(self._energies)

    @property
    def largest_forces(self) -> np.ndarray:
        return np.asarray(self._forces)

    @property
    def largest_stresses(self) -> np.ndarray:
        return np.asarray(self._stresses)

    def sizes(self) -> np.ndarray:
        """Return the number of atoms of each species."""
        return np.array([len(each.numbers) for each in self._species])

    def shares(self) -> "csr_array":
        """Return each element's share of a species' atoms, with shape (n_species, N_ELEMENTS)."""
        from scipy.sparse import csr_array

        sizes = self.sizes()
        numbers = np.frombuffer(b"".join(each.numbers for each in self._species), np.uint8)
        rows = np.repeat(np.arange(len(sizes)), sizes)
        return csr_array((1 / sizes[rows], (rows, numbers)), shape=(len(sizes), N_ELEMENTS))


def spread_out(rows: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` of `rows`, evenly spaced."""
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)]
