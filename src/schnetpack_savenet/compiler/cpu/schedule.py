"""This settles which items the kernels visit, in which order, and on which thread."""

from functools import cache, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..pairs import Pairs
from ..spline import Spline
from .loop import Rounds

# Sharing work with another core costs about as much as this many atoms, or pairs, times channels.
_ATOM_WORK, _PAIR_WORK = 4096, 32768
_TILE = 8


def over_atoms(n_atoms: int, n_channels: int, n_own: int | None = None) -> Rounds:
    """Return the loop over all atoms or the first `n_own`, for kernels with about `n_channels`."""
    n_own = n_atoms if n_own is None else n_own
    return _over_atoms(n_own, n_atoms, _n_tasks(n_own * n_channels // _ATOM_WORK))


@lru_cache(maxsize=16)
def _over_atoms(n_own: int, n_atoms: int, n_tasks: int) -> Rounds:
    bounds = np.arange(n_tasks + 1, dtype=np.int64) * n_own // n_tasks
    return Rounds(n_own, n_atoms, 0, [bounds], np.empty((0, 3), np.int64))


def over_pairs(
    pairs: Pairs,
    chosen: NDArray[np.int64] | None,
    n_rows: int,
    spline: Spline | None,
    n_channels: int,
    keep_far: bool = False,
) -> tuple[Rounds, Tensor]:
    """Return the loop over pairs within the cutoff, and their numbers in the order of the loop.

    Args:
        pairs: those of the batch.
        chosen: the numbers of the pairs to consider, or None for all.
        n_rows: the number of rows in a table.
        spline: what gives each pair's first row; without one, that is row 0.
        n_channels: about how many the kernels have.
        keep_far: whether pairs past the cutoff stay, for a caller that will set the rows itself.
    """
    n_atoms, n_pairs = pairs.n_atoms, len(pairs.vectors)
    i, j = pairs.i.numpy(), pairs.j.numpy()
    _check("i", i, n_pairs, n_atoms)
    _check("j", j, n_pairs, n_atoms)
    numbers = np.arange(n_pairs) if chosen is None else chosen
    vectors = pairs.vectors.detach().numpy().take(numbers, axis=0)
    distances = np.sqrt(np.einsum("pk,pk->p", vectors, vectors))
    is_far = distances >= pairs.cutoff  # A NaN stays in, and shows in the results.
    if not keep_far and is_far.any():
        numbers, distances = numbers[~is_far], distances[~is_far]
    i, j = i[numbers], j[numbers]
    row = spline.first_rows(torch.from_numpy(distances)).numpy() if spline else np.zeros_like(i)

    # Atoms are cut into blocks with equally many pairs, two blocks for each task.
    n_tasks = 1 << (_n_tasks(len(i) * n_channels // _PAIR_WORK) - 1).bit_length()
    load = np.bincount(i, minlength=n_atoms) + np.bincount(j, minlength=n_atoms)
    block = (load.cumsum() - load) * (2 * n_tasks) // (2 * len(i) + 1)
    slots = _tournament(n_tasks)[block[i], block[j]]
    # Within a tile of atoms, pairs go by table row, so that the rows in use stay in the cache.
    order = np.argsort((slots * (n_atoms // _TILE + 1) + i // _TILE) * n_rows + row)
    edges = np.searchsorted(slots[order], np.arange((2 * n_tasks - 1) * n_tasks + 1))
    rounds = [edges[start : start + n_tasks + 1] for start in range(0, len(edges) - 1, n_tasks)]
    rounds = [bounds.astype(np.int64) for bounds in rounds if bounds[-1] > bounds[0]] or [edges[:2]]
    records = np.stack([i[order], j[order], row[order]], axis=1, dtype=np.int64)
    return Rounds(len(order), n_atoms, n_rows, rounds, records), torch.from_numpy(numbers[order])


@cache
def _tournament(n_tasks: int) -> NDArray[np.int64]:
    """Return round * n_tasks + task for the pairs between any two blocks of atoms.

    Blocks a and b meet in round a XOR b, where neither meets another. Pairs within a block join
    the first round, which for molecules has nearly all the work.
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
    """Refuse indices that are out of range, since kernels trust them."""
    if indices.shape != (length,):
        raise ValueError(f"the pairs' {name} has shape {indices.shape}, expected ({length},)")
    if length and not 0 <= indices.min() <= indices.max() < limit:
        raise IndexError(
            f"the pairs' {name} runs from {indices.min()} to {indices.max()}, outside 0 to "
            f"{limit - 1}"
        )
