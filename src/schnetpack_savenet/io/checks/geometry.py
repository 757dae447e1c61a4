"""The checks judge a label by the pairs of atoms in its structure."""

from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from ...zbl import zbl_energy, zbl_force
from ..limits import MAX_DENSITY, MIN_CELL_HEIGHT

CUTOFF = 4.0  # Å
BONDED = 1.3  # times the sum of the covalent radii
MIN_VIBRATION = 0.01  # Å. Most bonds vary by more at 100 K, and by less between relaxed structures.


class Pairs(NamedTuple):
    """These are both directions of all pairs within `CUTOFF`."""

    i: np.ndarray
    j: np.ndarray
    distances: np.ndarray
    vectors: np.ndarray  # from i to j
    stretches: np.ndarray  # the distances over the sums of the covalent radii

    @classmethod
    def of(cls, atoms: Atoms) -> "Pairs":
        """Find the pairs, by matscipy, since vesin would import torch."""
        from matscipy.neighbours import neighbour_list

        pbc, positions = atoms.pbc, atoms.positions
        cell = atoms.cell.copy()
        cell[~pbc] = 0
        box = cell.complete().array
        box[~pbc] *= np.ptp(positions @ box[~pbc].T, axis=0)[:, None] + CUTOFF
        volume = abs(np.linalg.det(box))
        if len(atoms) > MAX_DENSITY * volume or np.linalg.norm(box, axis=1).min() < MIN_CELL_HEIGHT:
            # It has collapsed, and would have too many pairs. Training refuses it by name.
            nothing = np.zeros(0)
            return cls(nothing.astype(int), nothing.astype(int), nothing, np.zeros((0, 3)), nothing)
        start = np.where(pbc, 0, (positions @ np.linalg.inv(box)).min(axis=0)) @ box
        i, j, distances, vectors = neighbour_list(
            "ijdD", positions=positions - start, cell=box, pbc=pbc, cutoff=CUTOFF
        )
        distances, radii = distances.clip(min=1e-3), covalent_radii[atoms.numbers]
        return cls(i, j, distances, vectors, distances / (radii[i] + radii[j]))

    def once(self) -> "Pairs":
        """Return one direction of each pair."""
        skew = self.vectors @ [0.5772, 0.3183, 0.7514]  # no lattice vector is at right angles to it
        forward = (self.i < self.j) | ((self.i == self.j) & (skew > 0))
        return Pairs(*(each[forward] for each in self))

    def nuclear_repulsion(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair's energy and the size of its force, by the ZBL potential."""
        arguments = numbers[self.i], numbers[self.j], self.distances
        return zbl_energy(*arguments), zbl_force(*arguments)
