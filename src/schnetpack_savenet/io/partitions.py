"""An import notes here which rows are twins, and which rows their files assign to a partition."""

import hashlib
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ase import Atoms

from .database import ASSIGNED, TWINS
from .electronic import State
from .options import is_none

SPLIT = "split"  # the usual name of the field, and its key in a database row

_PARTS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_GRID = 0.005  # Å. Copies of a structure that were saved with fewer digits fall in the same boxes.
_OFF_GRID = 0.3819660113  # so that round numbers do not lie on the boxes' faces


class SplitField:
    """This reads one file's field that says train, val or test."""

    def __init__(self, key: str | None) -> None:
        self._key, self._is_off = str(key or SPLIT).lower(), is_none(key)
        self.is_given = key is not None and not self._is_off
        self._unknown: str | None = None
        self.name: str | None = None  # as the file spells it, once it has named a partition

    def part_of(self, fields: Mapping[str, Any]) -> str | None:
        name = next((each for each in fields if each.lower() == self._key), None)
        if name is None or self._is_off or not (value := str(fields[name]).strip()):
            return None
        if part := _PARTS.get(value.lower()):
            self.name = name
        else:
            self._unknown = value
        # A field that never names a partition is something else, unless the user says so.
        if self._unknown and (self.name or self.is_given):
            raise ValueError(
                f"{name} is {self._unknown!r} in this file, expected train, val or test; to split "
                "at random, give 'none' as the field for the split"
            )
        return part


def identity_of(atoms: Atoms, state: State) -> bytes:
    """Return what twins share: their atoms in any order, their cell, and their state."""
    table = np.column_stack([atoms.numbers, np.floor(atoms.positions / _GRID + _OFF_GRID)])
    cell = np.floor(atoms.cell.array * atoms.pbc[:, None] / _GRID + _OFF_GRID)
    electronic = [state.charge or 0, max(state.multiplicity or 0, 2)]
    return (np.concatenate([table[np.lexsort(table.T)], cell, electronic], axis=None) + 0).tobytes()


class Partitions:
    """This collects, row by row, what a split of the database has to respect."""

    def __init__(self) -> None:
        self._hashes, self._parts = array("Q"), array("b")

    def add(self, identity: bytes, part: str | None) -> None:
        self._hashes.frombytes(hashlib.blake2b(identity, digest_size=8).digest())
        self._parts.append(("train", "val", "test", None).index(part))

    def metadata(self, removed: Sequence[int] = ()) -> dict[str, Any]:
        """Return the entries of the database's metadata, for the rows that were not `removed`."""
        hashes, parts = (np.delete(each, list(removed)) for each in (self._hashes, self._parts))
        _, group, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        twins: dict[int, list[int]] = {}
        for row in np.flatnonzero(counts[group] > 1).tolist():
            twins.setdefault(int(group[row]), []).append(row)
        assigned = {
            part: np.flatnonzero(parts == number).tolist()
            for number, part in enumerate(("train", "val", "test"))
        }
        return {TWINS: list(twins.values()), ASSIGNED: assigned}
