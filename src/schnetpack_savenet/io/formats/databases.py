"""ASE's databases are read here, with the units and atom references that SchNetPack adds."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ase.db
import numpy as np

from ..bonds import BONDS, HYDROGENS, N_BONDS, with_bonds
from ..database import ISOLATED
from ..frame import LENGTH, DataError, Frame
from ..options import Options
from .stated_units import stated_units


def read(path: Path, options: Options) -> Iterator[Frame]:
    database = _connect(path)
    database.count()  # some versions of ASE read the metadata only then
    metadata = database.metadata
    references = {
        name: _references(np.ravel(values), metadata.get(ISOLATED, []))
        for name, values in metadata.get("atomrefs", {}).items()
    }
    for row in _rows(database) if path.suffix == ".db" else database.select():
        frame = Frame.of(row.toatoms(), references=references)
        frame.fields |= {**row.key_value_pairs, **row.data}
        units, field_units = stated_units(frame.fields, (), options)
        if "_distance_unit" in metadata:
            units[LENGTH] = metadata["_distance_unit"]
        frame.units = units
        frame.field_units = field_units | metadata.get("_property_unit_dict", {})
        if frame.fields.pop(N_BONDS, None) is not None:
            with_bonds(frame.atoms, frame.fields.pop(BONDS), frame.fields.pop(HYDROGENS))
        yield frame


def _connect(path: Path) -> Any:
    if path.suffix.lower() != ".aselmdb":
        return ase.db.connect(str(path), type="db", use_lock_file=False)
    if not find_spec("ase_db_backends"):
        raise DataError(f"{path} needs the extra `lmdb`: pip install ase-db-backends")
    return ase.db.connect(str(path), type="aselmdb", readonly=True, use_lock_file=False)


def _rows(database: Any) -> Iterator[Any]:
    """Yield the rows in pages, since ASE fetches all those of a selection at once."""
    last = 0
    while rows := list(database.select(f"id>{last}", limit=1000, sort="id")):
        yield from rows
        last = rows[-1].id


def _references(values: np.ndarray, isolated: list[int]) -> dict[int, float]:
    """SchNetPack has 0 for an unknown element; our own databases list those that are known."""
    return {z: float(value) for z, value in enumerate(values) if value or z in isolated}
