"""Records are written to an ASE database here. Fields that ASE has no column for go in `data`."""

from pathlib import Path

import ase.db
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from ..database import naming_database
from .record import Chunks, Record, Units

# A row has columns for these of a calculator's results, and would drop any other.
_COLUMNS = {"energy", "free_energy", "forces", "stress", "dipole", "magmom", "magmoms", "charges"}


def write(path: Path, chunks: Chunks, units: Units) -> None:
    """Write the records to an ASE database, a chunk at a time."""
    with naming_database(path):
        database = ase.db.connect(path, type="db", use_lock_file=False)
        database.metadata = {"units": dict(units)}
        for chunk in chunks:
            with database:
                for record in chunk:
                    atoms, data = _row(record, units)
                    database.write(atoms, data=data)


def _row(record: Record, predicted: Units) -> tuple[Atoms, dict[str, object]]:
    atoms, fields = record.atoms.copy(), record.info | record.arrays
    results = {name: fields.pop(name) for name in fields.keys() & predicted & _COLUMNS}
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms, {name: _storable(value) for name, value in fields.items()}


def _storable(value: object) -> object:
    """Return NumPy's scalars and arrays of text as Python's, since ASE cannot read those back."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "USO":
        return value.astype(str).tolist()
    return value.item() if isinstance(value, np.generic) else value
