"""An import notes here which rows are twins, and which rows their files assign to a partition."""

import hashlib
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .database import ASSIGNED, TWINS
from .options import is_none

SPLIT = "split"  # the usual name of the field, and its key in a database row

_NAMES = "train", "val", "test"
_PARTS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class SplitField:
    """This reads one file's field that says train, val or test."""

    def __init__(self, key: str | None) -> None:
        self._key, self._is_off = str(key or SPLIT).lower(), is_none(key)
        self.is_given = key is not None and not self._is_off
        self._unknown: str | None = None
        self.name: str | None = None  # as the file spells it, once it has named a partition

    def part_of(self, fields: Mapping[str, Any]) -> str | None:
        """Return the partition that a frame's fields name, if any."""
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


class Assignments:
    """This collects, row by row, the partitions that the files assign."""

    def __init__(self) -> None:
        self._parts = array("b")

    def add(self, part: str | None) -> None:
        """Note the next row's partition, or None if its file names none."""
        self._parts.append((*_NAMES, None).index(part))

    def rows(self, removed: Sequence[int] = ()) -> dict[str, list[int]]:
        """Return each partition's rows, by their indices among those that were not `removed`."""
        parts = np.delete(self._parts, list(removed))
        return {name: np.flatnonzero(parts == n).tolist() for n, name in enumerate(_NAMES)}


class Partitions:
    """This collects what a split has to respect, where twins share a name such as a SMILES."""

    def __init__(self) -> None:
        self._hashes, self._assignments = array("Q"), Assignments()

    def add(self, identity: bytes, part: str | None) -> None:
        """Note the next row, with the name that its twins share and with its partition."""
        self._hashes.frombytes(hashlib.blake2b(identity, digest_size=8).digest())
        self._assignments.add(part)

    def metadata(self) -> dict[str, Any]:
        """Return the entries of the database's metadata."""
        _, group, counts = np.unique(self._hashes, return_inverse=True, return_counts=True)
        twins: dict[int, list[int]] = {}
        for row in np.flatnonzero(counts[group] > 1).tolist():
            twins.setdefault(int(group[row]), []).append(row)
        return {TWINS: list(twins.values()), ASSIGNED: self._assignments.rows()}
