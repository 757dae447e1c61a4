"""The items that a kernel visits, their order, and their division among threads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..program import Place

# Waking a thread costs about as much as this many items.
_ITEMS_PER_TASK = 64
# Pairs are visited tile by tile of atoms, and by table row within a tile, so that the rows in use
# stay in the first-level cache and the tile's features in the second.
_ATOMS_PER_TILE = 32


@dataclass(frozen=True)
class Schedule:
    """Task t handles items `bounds[t]` up to `bounds[t + 1]`.

    For pairs, `items` has a row (pair, i, j, first table row) for each.
    """

    bounds: NDArray[np.int64]
    items: NDArray[np.int64]

    @cached_property
    def addresses(self) -> tuple[int, int]:
        return self.bounds.ctypes.data, self.items.ctypes.data


class Loop:
    """The atoms and pairs of one batch. Kernels trust these indices, so they are checked here."""

    def __init__(
        self,
        n_atoms: int,
        n_channels: int,
        pairs: tuple[Tensor, Tensor, Tensor] | None = None,
        n_rows: int = 0,
        span: int = 0,
    ) -> None:
        """`pairs` holds i, j and the first of the `span` table rows that each pair reads."""
        self.n_atoms, self.n_channels, self.n_rows, self.span = n_atoms, n_channels, n_rows, span
        self._columns = [column.numpy().astype(np.int64, copy=False) for column in pairs or ()]
        self.n_pairs = len(self._columns[0]) if pairs else 0
        limits = {"idx_i": n_atoms, "idx_j": n_atoms, "the table row": n_rows - span + 1}
        for column, (name, limit) in zip(self._columns, limits.items(), strict=False):
            if column.shape != (self.n_pairs,):
                raise ValueError(f"{name} has shape {column.shape}, expected ({self.n_pairs},)")
            if self.n_pairs and not 0 <= column.min() <= column.max() < limit:
                raise IndexError(
                    f"{name} runs from {column.min()} to {column.max()}, outside 0 to {limit - 1}"
                )
        self._schedules: dict[Place, Schedule] = {}

    def schedule(self, owner: Place) -> Schedule:
        """An order in which no two tasks touch the same row at `owner`."""
        if owner not in self._schedules:
            self._schedules[owner] = self._by_atom() if owner is Place.ATOM else self._by_pair(owner)
        return self._schedules[owner]

    def _by_atom(self) -> Schedule:
        return Schedule(_even_bounds(self.n_atoms), np.empty((0, 4), np.int64))

    def _by_pair(self, owner: Place) -> Schedule:
        i, j, row = self._columns
        atom = i if owner is Place.CENTER else j
        pairs_before = np.concatenate([[0], np.bincount(atom, minlength=self.n_atoms).cumsum()])
        first_atoms = np.searchsorted(pairs_before, _even_bounds(self.n_pairs))

        starts_tile = np.arange(self.n_atoms + 1) % _ATOMS_PER_TILE == 0
        starts_tile[first_atoms] = True
        tile = starts_tile.cumsum()
        key = tile[atom] * self.n_rows + row
        # NumPy's stable sort is a radix sort for keys of up to 16 bits.
        key = key.astype(np.min_scalar_type((tile[-1] + 1) * self.n_rows))
        order = np.argsort(key, kind="stable")
        items = np.stack([order, i[order], j[order], row[order]], axis=1)
        return Schedule(pairs_before[first_atoms].astype(np.int64), items)


def _even_bounds(n_items: int) -> NDArray[np.int64]:
    n_tasks = max(1, min(torch.get_num_threads(), n_items // _ITEMS_PER_TASK))
    return np.arange(n_tasks + 1, dtype=np.int64) * n_items // n_tasks
