"""Structures are written with their predictions here, a chunk at a time."""

from collections.abc import Callable
from pathlib import Path

from . import database, hdf5, table, xyz
from .record import Chunks, Units

type Writer = Callable[[Path, Chunks, Units], None]

WRITERS: dict[str, Writer] = {
    ".xyz": xyz.write,
    ".extxyz": xyz.write,
    ".csv": table.write,
    ".db": database.write,
    ".h5": hdf5.write,
}


def holds_constraint(suffix: str, constraint: object) -> bool:
    """Say whether the format with this suffix keeps one of ASE's constraints."""
    if WRITERS[suffix] is xyz.write:
        return isinstance(constraint, xyz.CONSTRAINTS)
    return WRITERS[suffix] is database.write
