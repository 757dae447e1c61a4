"""SchNetPack databases are made here, without importing SchNetPack, which takes seconds."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ase.db

from ..files import atomic_write
from .labels import Label

# These are the keys that this package adds to a database's metadata.
ISOLATED = "isolated_atoms"  # the elements whose `atomrefs` are energies of isolated atoms
WEIGHTED = "weighted_labels"  # the labels that have a weight in some row
N_TEST = "n_test"  # so many of the last rows came from test files
ASSIGNED = "assigned_rows"  # for "train", "val" and "test", the rows that their file puts there
TWINS = "twins"  # groups of rows that hold the same structure
NO_GEOMETRY = "no_geometry"  # why some row is no whole structure in space, if one is not
REPORT = "import_report"  # what the import said
_OWN_LABELS = "own_labels"  # by the name of each field that is a label, its shape and `per_atom`


def describe_own_labels(labels: Iterable[Label]) -> dict[str, Any]:
    """Return the entry of the metadata for the shapes of the user's own labels."""
    forms = {each.name: {"shape": each.shape, "per_atom": each.per_atom} for each in labels}
    return {_OWN_LABELS: forms}


def own_labels_in(metadata: Mapping[str, Any]) -> dict[str, Label]:
    """Return by their names the user's own labels that a database's metadata describe."""
    units = metadata.get("_property_unit_dict", {})
    return {
        name: Label(name, units[name], tuple(form["shape"]), form["per_atom"])
        for name, form in metadata.get(_OWN_LABELS, {}).items()
    }


@contextmanager
def database_writer(path: Path, units: Mapping[str, str]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield an ASE database in one transaction, and its SchNetPack metadata, which may be changed.

    The file appears only if the block succeeds.
    """
    metadata = {"_distance_unit": "Ang", "_property_unit_dict": dict(units), "atomrefs": {}}
    with atomic_write(path) as draft, naming_database(path):
        with ase.db.connect(draft, type="db", use_lock_file=False) as database:
            yield database, metadata
        ase.db.connect(draft, type="db", use_lock_file=False).metadata = metadata


@contextmanager
def naming_database(path: Path) -> Iterator[None]:
    """Turn SQLite's failures to write, as on a full disk, into an `OSError` that has the path."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OSError(f"cannot write {path}: {error}; is the disk full?") from error


def remove_rows(database: Any, rows: Sequence[int]) -> None:
    """Delete the rows with these sorted indices, counted from 0, from a database being written.

    Later rows move up, since SchNetPack's own loader cannot pass over a gap in the ids.
    """
    with database.managed_connection() as connection:
        connection.execute("CREATE TEMP TABLE removed (id INTEGER PRIMARY KEY)")
        connection.executemany("INSERT INTO removed VALUES (?)", [(row + 1,) for row in rows])
        for table in ("systems", "species"):
            connection.execute(f"DELETE FROM {table} WHERE id IN removed")
        connection.execute("CREATE TEMP TABLE moved (new INTEGER PRIMARY KEY, old INTEGER UNIQUE)")
        connection.execute("INSERT INTO moved (old) SELECT id FROM systems ORDER BY id")
        for table in ("systems", "species"):
            connection.execute(
                f"UPDATE {table} SET id = (SELECT new FROM moved WHERE old = {table}.id) "
                "WHERE id > ?",
                [rows[0]],
            )
