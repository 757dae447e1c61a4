"""Twins are rows with the same atoms in any order, and the same cell and state, up to rounding.

Each row keeps a few numbers that vary smoothly with its positions. Rows for which they are close
are read again and compared atom by atom.
"""

import hashlib
from array import array
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from ase import Atoms

from .checks.census import ReadRow
from .electronic import State
from .limits import N_ELEMENTS

_TOLERANCE = 0.002  # Å, in each coordinate. Copies saved with three decimals are within it.
_N_WAVES = 6
_N_CANDIDATES = 4  # So many of a row's nearest are compared with it.
_REACH = 2 * _TOLERANCE  # Fingerprints differ by about the mean shift of the atoms.

# A fingerprint sums plane waves over the atoms and the cell's vectors, with a phase for each kind.
_RANDOM = np.random.default_rng(0)
_WAVES = _RANDOM.uniform(-1.5, 1.5, (3, _N_WAVES))  # per Å
_PHASES = _RANDOM.uniform(0, 2 * np.pi, (N_ELEMENTS + 3, _N_WAVES))


class Twins:
    """This finds the twins among the rows that are added to it."""

    def __init__(self) -> None:
        self._kinds, self._fingerprints = array("I"), array("f")

    def add(self, atoms: Atoms, state: State) -> None:
        """Note the next row."""
        kind = np.sort(atoms.numbers).tolist(), state.charge or 0.0, state.high_spin
        digest = hashlib.blake2b(repr(kind).encode(), digest_size=self._kinds.itemsize).digest()
        self._kinds.frombytes(digest)
        of_atoms = np.sin(atoms.positions @ _WAVES + _PHASES[atoms.numbers]).sum(axis=0)
        of_cell = np.sin(_periodic_cell(atoms) @ _WAVES + _PHASES[N_ELEMENTS:]).sum(axis=0)
        self._fingerprints.extend(of_atoms / np.sqrt(len(atoms)) + of_cell / 2)

    def groups(self, removed: Sequence[int], read: ReadRow) -> list[list[int]]:
        """Return the groups of twins, by their indices among the rows that were not `removed`."""
        from scipy.cluster.hierarchy import DisjointSet
        from scipy.spatial import KDTree

        fingerprints = np.reshape(self._fingerprints, (-1, _N_WAVES))
        points = np.delete(np.column_stack([self._kinds, fingerprints]), list(removed), axis=0)
        if not len(points):
            return []
        # Exact copies need no second look, and would crowd out the other candidates.
        points, firsts, point_of = np.unique(points, axis=0, return_index=True, return_inverse=True)
        first_copy = firsts[point_of]
        twins = DisjointSet()

        def join(row: int, other: int) -> None:
            twins.add(row)
            twins.add(other)
            twins.merge(row, other)

        for row in np.flatnonzero(first_copy != np.arange(len(first_copy))).tolist():
            join(row, int(first_copy[row]))

        _, nearest = KDTree(points).query(
            points, _N_CANDIDATES + 1, p=np.inf, distance_upper_bound=_REACH
        )
        read = lru_cache(2 * _N_CANDIDATES)(read)
        for point, rank in np.argwhere(nearest[:, 1:] < len(points)):
            row, other = int(firsts[point]), int(firsts[nearest[point, rank + 1]])
            is_known = row in twins and other in twins and twins.connected(row, other)
            if not is_known and _are_twins(read(row).atoms, read(other).atoms):
                join(row, other)
        return sorted(sorted(group) for group in twins.subsets())


def _periodic_cell(atoms: Atoms) -> np.ndarray:
    return np.asarray(atoms.cell.array * atoms.pbc[:, None])


def _are_twins(first: Atoms, second: Atoms) -> bool:
    """Say whether the cells agree, and each atom has one of its element at its place."""
    from scipy.spatial import KDTree

    if abs(_periodic_cell(first) - _periodic_cell(second)).max() > _TOLERANCE:
        return False
    own, others = (np.column_stack([each.numbers, each.positions]) for each in (first, second))
    distances, _ = KDTree(own).query(others, p=np.inf)
    return len(own) == len(others) and bool(distances.max() <= _TOLERANCE)
