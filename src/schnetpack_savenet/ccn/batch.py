"""The receptive fields of one batch are indexed here, level by level."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..data.fields import COUNTS, LINKS, MEMBERS, OVERLAPS, SIZES, spans, starts_of
from ..io.bonds import Indices


class Fields:
    """This reads the arrays of `ReceptiveFields`."""

    def __init__(self, arrays: Mapping[str, Indices], dtype: DTypeLike) -> None:
        self.arrays, self.dtype = arrays, dtype
        self.sizes = arrays[SIZES]
        self.starts = starts_of(self.sizes[:, -1])

    def level(self, number: int) -> "Level":
        return Level(self, number, np.ascontiguousarray(self.sizes[:, number]))

    def table(self, key: str, level: int) -> tuple[Indices, ...]:
        """Return the owners and the columns of the `OVERLAPS` or `LINKS` that `level` has."""
        counts = self.arrays[COUNTS][:, (OVERLAPS, LINKS).index(key)]
        table = self.arrays[key]
        owner = np.repeat(np.arange(len(counts)), counts)
        rows = np.flatnonzero(table[:, -1] <= level)
        return owner[rows], *(column[rows] for column in table.T[:-1])


@dataclass(frozen=True)
class Level:
    """This indexes the fields of one level.

    A row is a member of a field. An entry is an ordered pair of members of one field.
    """

    fields: Fields
    number: int
    sizes: Indices  # (n_atoms,)

    @cached_property
    def rows(self) -> tuple[Indices, Indices]:
        """These are each row's owner, and its place in the field."""
        return spans(self.sizes)

    @cached_property
    def members(self) -> Indices:
        """This is the atom that each row stands for."""
        owner, place = self.rows
        return np.asarray(owner + self.fields.arrays[MEMBERS][self.fields.starts[owner] + place])

    @cached_property
    def hops(self) -> Indices:
        """This is how many bonds each row's member is from its owner."""
        shells = np.diff(self.fields.sizes[:, : self.number + 1], prepend=0)
        return np.repeat(np.tile(np.arange(self.number + 1), len(shells)), shells.ravel())

    @cached_property
    def first_row(self) -> Indices:
        """This is where each atom's rows begin."""
        return starts_of(self.sizes)

    @cached_property
    def entries(self) -> tuple[Indices, Indices]:
        """These are each entry's first member as a row, and the place of its second."""
        return spans(self.sizes[self.rows[0]])

    @cached_property
    def first_entry(self) -> Indices:
        """This is where each row's entries begin."""
        return starts_of(self.sizes[self.rows[0]])

    def scale(self, power: float) -> NDArray[Any]:
        """Return the size of each atom's field to the minus `power`, (n_atoms,)."""
        return np.asarray(self.sizes ** -float(power), self.fields.dtype)

    def ones(self, n: int) -> NDArray[Any]:
        return np.ones(n, self.fields.dtype)
