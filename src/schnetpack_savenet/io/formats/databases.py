"""ASE's databases are read here, with the units and atom references that SchNetPack adds."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ase.db
import numpy as np

from ..bonds import BONDS, HYDROGENS, N_BONDS, with_bonds
from ..database import ISOLATED, own_labels_in
from ..frame import LENGTH, DataError, Frame
from ..options import Options
from .stated_units import read_stated_units


def read_sqlite(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the rows of an ASE or SchNetPack `.db` file."""
    database = ase.db.connect(str(path), type="db", use_lock_file=False)
    yield from _frames(database, _pages(database), options)


def read_lmdb(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the rows of an `.aselmdb` file."""
    if not find_spec("ase_db_backends"):
        raise DataError(f"{path} needs the extra `lmdb`: pip install ase-db-backends")
    database = ase.db.connect(str(path), type="aselmdb", readonly=True, use_lock_file=False)
    yield from _frames(database, database.select(), options)


def _frames(database: Any, rows: Iterator[Any], options: Options) -> Iterator[Frame]:
    database.count()  # some versions of ASE read the metadata only then
    metadata = database.metadata
    references = {
        name: _references(np.ravel(values), metadata.get(ISOLATED, []))
        for name, values in metadata.get("atomrefs", {}).items()
    }
    stated = {name: label.per_atom for name, label in own_labels_in(metadata).items()}
    for row in rows:
        frame = Frame.of(row.toatoms(), references=references)
        frame.fields |= {**row.key_value_pairs, **row.data}
        frame.per_atom |= dict.fromkeys(row.key_value_pairs, False) | stated
        if "_distance_unit" in metadata:
            frame.units = {LENGTH: metadata["_distance_unit"]}
        frame.field_units = metadata.get("_property_unit_dict", {})
        read_stated_units(frame, options)
        if frame.fields.pop(N_BONDS, None) is not None:
            with_bonds(frame.atoms, frame.fields.pop(BONDS), frame.fields.pop(HYDROGENS))
        yield frame


def _pages(database: Any) -> Iterator[Any]:
    """Yield the rows in pages, since ASE fetches all those of a selection at once."""
    last = 0
    while rows := list(database.select(f"id>{last}", limit=1000, sort="id")):
        yield from rows
        last = rows[-1].id


def _references(values: np.ndarray, isolated: list[int]) -> dict[int, float]:
    """Return the known atom references. A 0 means unknown, unless `isolated` has its element."""
    return {z: float(value) for z, value in enumerate(values) if value or z in isolated}
