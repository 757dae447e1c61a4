"""The items that a kernel visits, their order, and their division among threads."""

from functools import cache, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..loop import Loop
from .launch import Rounds

# Sharing work with another core costs about as much as this many atoms, or pairs, times channels.
_ATOM_WORK, _PAIR_WORK = 4096, 32768
_TILE = 8


def over_atoms(n_atoms: int, n_channels: int) -> Loop:
    return _over_atoms(n_atoms, n_channels, _n_tasks(n_atoms * n_channels // _ATOM_WORK))


@lru_cache(maxsize=16)
def _over_atoms(n_atoms: int, n_channels: int, n_tasks: int) -> Loop:
    bounds = np.arange(n_tasks + 1, dtype=np.int64) * n_atoms // n_tasks
    return Rounds(n_atoms, n_atoms, n_channels, 0, [bounds], np.empty((0, 4), np.int64))


def over_pairs(
    n_atoms: int,
    n_channels: int,
    idx_i: Tensor,
    idx_j: Tensor,
    rows: Tensor,
    table: tuple[int, int],
    skipped: Tensor,
) -> Loop:
    """`table` is the number of table rows, and how many a pair reads from its entry in `rows`.
    The pairs marked in `skipped` add nothing to any output.
    """
    i, j, row = (each.numpy().astype(np.int64, copy=False) for each in (idx_i, idx_j, rows))
    _check("idx_i", i, len(row), n_atoms)
    _check("idx_j", j, len(row), n_atoms)
    _check("the table row", row, len(row), table[0] - table[1] + 1)
    numbers = np.flatnonzero(~skipped.numpy())
    if len(numbers) < len(row):
        i, j, row = i[numbers], j[numbers], row[numbers]

    # Atoms are cut into blocks with equally many pairs, two blocks for each task.
    n_tasks = 1 << (_n_tasks(len(i) * n_channels // _PAIR_WORK) - 1).bit_length()
    load = np.bincount(i, minlength=n_atoms) + np.bincount(j, minlength=n_atoms)
    block = (load.cumsum() - load) * (2 * n_tasks) // (2 * len(i) + 1)
    slots = _tournament(n_tasks)[block[i], block[j]]
    # Within a tile of atoms, pairs go by table row, so that the rows in use stay in the cache.
    order = np.argsort((slots * (n_atoms // _TILE + 1) + i // _TILE) * table[0] + row)
    edges = np.searchsorted(slots[order], np.arange((2 * n_tasks - 1) * n_tasks + 1))
    rounds = [edges[start : start + n_tasks + 1] for start in range(0, len(edges) - 1, n_tasks)]
    rounds = [bounds.astype(np.int64) for bounds in rounds if bounds[-1] > bounds[0]] or [edges[:2]]
    pairs = np.stack([numbers[order], i[order], j[order], row[order]], axis=1)
    return Rounds(len(rows), n_atoms, n_channels, table[0], rounds, pairs)


@cache
def _tournament(n_tasks: int) -> NDArray[np.int64]:
    """For blocks a and b, round * n_tasks + task. They meet in round a XOR b, where neither meets
    another. Pairs within a block join the first round, which for molecules has nearly all the work.
    """
    slots = np.empty((2 * n_tasks, 2 * n_tasks), np.int64)
    for difference in range(1, 2 * n_tasks):
        firsts = [a for a in range(2 * n_tasks) if a < a ^ difference]
        for task, a in enumerate(firsts):
            slots[a, a ^ difference] = slots[a ^ difference, a] = (difference - 1) * n_tasks + task
    np.fill_diagonal(slots, np.arange(2 * n_tasks) // 2)
    return slots


def _n_tasks(worthwhile: int) -> int:
    return max(1, min(torch.get_num_threads(), 64, worthwhile))


def _check(name: str, indices: NDArray[np.int64], length: int, limit: int) -> None:
    """Kernels trust their indices."""
    if indices.shape != (length,):
        raise ValueError(f"{name} has shape {indices.shape}, expected ({length},)")
    if length and not 0 <= indices.min() <= indices.max() < limit:
        raise IndexError(
            f"{name} runs from {indices.min()} to {indices.max()}, outside 0 to {limit - 1}"
        )
