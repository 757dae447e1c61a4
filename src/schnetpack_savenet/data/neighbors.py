"""Training and the calculator share this neighbour list."""

from typing import Any

import numpy as np
import torch
import vesin
from ase.cell import Cell
from numpy.typing import NDArray
from schnetpack import properties
from schnetpack.transform import NeighborListTransform, Transform
from torch import Tensor

from ..io.limits import MAX_DENSITY, MIN_CELL_HEIGHT, MIN_DISTANCE, refuse_crowding

type Array = NDArray[Any]

SMALL = 80  # atoms


class PairFinder:
    """This finds every pair within `cutoff`, by default in both directions.

    With a `skin`, vesin searches anew only when needed.
    """

    def __init__(self, cutoff: float, skin: float = 0.0, both_directions: bool = True) -> None:
        self.cutoff, self.skin, self.both_directions = cutoff, skin, both_directions
        # Cutoffs are about 5 Å, so this keeps the limits lenient in any unit of length.
        self._angstrom = min(1.0, cutoff / 5)
        self.min_distance = MIN_DISTANCE * self._angstrom
        self._list: Any = None
        self._system: tuple[object, ...] | None = None
        self._has_skin = True

    def __reduce__(self) -> tuple[Any, ...]:
        return PairFinder, (self.cutoff, self.skin, self.both_directions)

    def __call__(self, positions: Array, cell: Array, pbc: Array) -> tuple[Array, Array, Array]:
        """Return the atoms i and j of each pair, and the offset of j's image, (n_pairs, 3)."""
        box = self.checked_box(positions, cell, pbc)
        pairs, shifts, distances = self.search(positions, box, pbc, "PSd")
        if len(pairs) and distances.min() < self.min_distance:
            first, second = sorted(pairs[distances.argmin()])
            raise ValueError(f"atoms {first} and {second} coincide: {distances.min():.2g} apart")
        i, j = pairs.T.astype(np.int64, order="C")
        return i, j, shifts @ box

    def with_shifts(self, positions: Array, cell: Array, pbc: Array) -> tuple[Array, Array]:
        """Return i and j, (n_pairs, 2), and j's image in lattice vectors, (n_pairs, 3)."""
        pairs, shifts = self.search(positions, self.checked_box(positions, cell, pbc), pbc, "PS")
        return pairs.astype(np.int64), shifts

    @staticmethod
    def all_pairs(n_atoms: Array) -> tuple[Array, Array]:
        """Return one direction of every pair in a batch of molecules with so many atoms each."""
        atoms = np.arange(n_atoms.sum())
        later = np.repeat(n_atoms.cumsum(), n_atoms) - atoms - 1
        i = np.repeat(atoms, later)
        return i, i + 1 + np.arange(len(i)) - np.repeat(later.cumsum() - later, later)

    def in_molecules(self, positions: Array, n_atoms: Array) -> tuple[Array, Array, Array]:
        """Return i, j and the offsets for a batch of small molecules, by trying all their pairs.

        For up to `SMALL` atoms in a molecule, that takes less time than a call to vesin.
        """
        i, j = self.all_pairs(n_atoms)
        squares = sum((axis.take(i) - axis.take(j)) ** 2 for axis in positions.T.copy())
        if not (np.isfinite(positions).all() and np.all(squares >= self.min_distance**2)):
            raise ValueError("atoms coincide, or the positions hold NaN or infinity")
        near = squares < self.cutoff**2
        i, j = i[near], j[near]
        return np.concatenate([i, j]), np.concatenate([j, i]), np.zeros((2 * len(i), 3))

    def checked_box(self, positions: Array, cell: Array, pbc: Array) -> Array:
        """Return the box for `search`, or refuse a structure that must not be searched."""
        if not np.isfinite(positions).all() or not np.isfinite(cell).all():
            raise ValueError("the positions or the cell hold NaN or infinity")
        box = self._periodic_box(positions, cell, pbc) if pbc.any() else np.zeros((3, 3))
        refuse_crowding(positions, self.cutoff, self._angstrom)
        return box

    def search(self, positions: Any, box: Any, pbc: Array, quantities: str) -> Any:
        """Return vesin's `quantities`, as arrays, or as tensors on the device of `positions`."""
        cell = box.tolist() if self.skin else None
        system = len(positions), pbc.tolist(), str(positions.device), cell
        if system != self._system:
            # Vesin would keep its pairs through a small change of the cell, though that moves the
            # images of far atoms by any amount. And while a cell changes, a skin only costs time.
            is_straining = self._system is not None and system[:3] == self._system[:3]
            self._has_skin = not is_straining
            self._list = self._new_list()
            self._system = system
        elif not self._has_skin:
            self._has_skin = True
            self._list = self._new_list()
        return self._list.compute(positions, box, pbc, quantities)

    def _new_list(self) -> Any:
        skin = self.skin if self._has_skin else 0.0
        # Torch has one thread in a loader's worker, where vesin would otherwise take all cores.
        n_threads = torch.get_num_threads()
        return vesin.NeighborList(
            cutoff=self.cutoff, full_list=self.both_directions, skin=skin, n_threads=n_threads
        )

    def _periodic_box(self, positions: Array, cell: Array, pbc: Array) -> Array:
        """Return the cell, with unit vectors for the directions that do not repeat."""
        box = cell if pbc.all() else Cell(cell * pbc[:, None]).complete().array
        volume = abs(np.linalg.det(box))
        if not volume > 1e-12 or not cell[pbc].any(axis=1).all():
            raise ValueError(
                f"pbc is {pbc.tolist()}, but the cell {cell.tolist()} does not span those "
                "directions; set a cell, or pbc=False for a molecule"
            )
        heights = 1 / np.linalg.norm(np.linalg.inv(box), axis=0)[pbc]
        volume *= np.prod(np.ptp(positions @ box[~pbc].T, axis=0) + self.cutoff)
        density = len(positions) * self._angstrom**3 / volume
        if density > MAX_DENSITY or heights.min() < MIN_CELL_HEIGHT * self._angstrom:
            raise ValueError(
                f"the cell has collapsed: it has {density:.3g} atoms per Å³ (the limit is "
                f"{MAX_DENSITY}), and faces {heights.min() / self._angstrom:.3g} Å apart"
            )
        return np.asarray(box)


class NeighborList(NeighborListTransform):
    """This is a SchNetPack neighbour list for molecules, wires, slabs and crystals, by vesin."""

    def _build_neighbor_list(
        self, Z: Tensor, positions: Tensor, cell: Tensor, pbc: Tensor, cutoff: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        found = PairFinder(cutoff)(
            positions.double().numpy(force=True),
            cell.double().view(3, 3).numpy(force=True),
            pbc.flatten().numpy(force=True),
        )
        i, j, offsets = map(torch.from_numpy, found)
        return i, j, offsets.to(positions.dtype)


class FullGraph(Transform):
    """This lists every ordered pair of different atoms, however near or far."""

    is_preprocessor = True

    @staticmethod
    def pairs(n_atoms: int) -> dict[str, Array]:
        i, j = np.nonzero(~np.eye(n_atoms, dtype=bool))
        return {properties.idx_i: i, properties.idx_j: j, properties.offsets: np.zeros((len(i), 3))}

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        pairs = self.pairs(len(inputs[properties.Z]))
        return inputs | {key: torch.from_numpy(value) for key, value in pairs.items()}
