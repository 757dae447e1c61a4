"""The neighbour list that training and the calculator share."""

import numpy as np
import torch
import vesin
from ase.cell import Cell
from numpy.typing import NDArray
from schnetpack.transform import NeighborListTransform
from torch import Tensor

# Diamond has 0.18 atoms per cubic Å, and hydrogen at a terapascal about 1.
_MAX_DENSITY = 5.0
_MIN_CELL_HEIGHT = 0.2


def find_pairs(
    positions: NDArray[np.float64], cell: NDArray[np.float64], pbc: NDArray[np.bool_], cutoff: float
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """i, j and the offset of j's image (n_pairs, 3), for both directions of every pair."""
    if not np.isfinite(positions).all() or not np.isfinite(cell).all():
        raise ValueError("the positions or the cell hold NaN or infinity")
    box = _periodic_box(cell, pbc, len(positions), cutoff) if pbc.any() else np.zeros((3, 3))
    pairs, shifts = vesin.NeighborList(cutoff=cutoff, full_list=True).compute(
        positions, box, periodic=pbc, quantities="PS"
    )
    i, j = pairs.T.astype(np.int64, order="C")
    return i, j, shifts @ box


def _periodic_box(
    cell: NDArray[np.float64], pbc: NDArray[np.bool_], n_atoms: int, cutoff: float
) -> NDArray[np.float64]:
    """The cell, with unit vectors for the directions that do not repeat."""
    if np.linalg.matrix_rank(cell[pbc], tol=1e-8) < pbc.sum():
        raise ValueError(
            f"pbc is {pbc.tolist()}, but the cell {cell.tolist()} does not span those directions; "
            "set a cell, or pbc=False for a molecule"
        )
    box = Cell(cell * pbc[:, None]).complete().array
    heights = 1 / np.linalg.norm(np.linalg.inv(box), axis=0)
    # In terms of the cutoff, which is about 5 Å, so that it holds in any unit of length.
    angstrom = min(1.0, cutoff / 5)
    too_dense = pbc.all() and n_atoms > _MAX_DENSITY * abs(np.linalg.det(box)) / angstrom**3
    if too_dense or heights[pbc].min() < _MIN_CELL_HEIGHT * angstrom:
        raise ValueError(
            f"the cell has collapsed: {n_atoms} atoms between faces {heights[pbc].round(3)} apart"
        )
    return box


class NeighborList(NeighborListTransform):
    """A SchNetPack neighbour list for molecules, wires, slabs and crystals, by vesin."""

    def _build_neighbor_list(
        self, Z: Tensor, positions: Tensor, cell: Tensor, pbc: Tensor, cutoff: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        arrays = positions.double().numpy(force=True), cell.double().numpy(force=True)
        i, j, offsets = map(torch.from_numpy, find_pairs(*arrays, pbc.numpy(force=True), cutoff))
        return i, j, offsets.to(positions.dtype)
