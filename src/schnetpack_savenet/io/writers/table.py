"""Records are written as CSV here, a row each. Of the forces only the largest stays."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..comments import as_json, text_of
from ..frame import REF
from ..labels import FORCES
from ..table import NUMBER
from .record import ERROR, Chunks, Record, Units

_MAX_FORCE = "max_force"
_LEFT_OUT = FORCES.name, "forces_std", "energies"  # Other values of the atoms become a list.
_MAX_HELD_ROWS = 100_000
_COMPONENTS = {(3,): "x y z", (6,): "xx yy zz yz xz xy", (3, 3): "xx xy xz yx yy yz zx zy zz"}

type Rows = list[dict[str, Any]]


def write(path: Path, chunks: Chunks, units: Units) -> None:
    """Write the records to a CSV file, a chunk at a time."""
    with path.open("w", newline="", encoding="utf-8-sig") as file:  # the mark is for Excel
        writer, columns = csv.writer(file), list[str]()
        taken = _derived_columns(units)
        all_rows = ([dict(_cells(record, taken, units)) for record in chunk] for chunk in chunks)
        for rows in _from_a_success(all_rows):
            if rows and not columns:
                columns = [*{name: None for row in rows for name in row if name != ERROR}, ERROR]
                writer.writerow(map(_as_text, [*columns, "other_fields"]))
            for row in rows:
                cells = [row.pop(name, "") for name in columns]
                writer.writerow(map(_as_text, [*cells, as_json(row) if row else ""]))
            file.flush()


def _from_a_success(chunks: Iterator[Rows]) -> Iterator[Rows]:
    """Join the first chunks, up to one with a prediction, since the header is made from it."""
    first: Rows = []
    try:
        for chunk in chunks:
            first += chunk
            if any(ERROR not in row for row in chunk) or len(first) > _MAX_HELD_ROWS:
                break
    except ValueError:
        yield first
        raise
    yield first
    yield from chunks


def _derived_columns(predicted: Units) -> set[str]:
    """Return the names of the columns that may be made from the predictions, such as dipole_x."""
    components = " ".join(_COMPONENTS.values()).split()
    return {_MAX_FORCE, *(f"{name}_{each}" for name in predicted for each in components)}


def _cells(record: Record, taken: set[str], predicted: Units) -> Iterator[tuple[str, Any]]:
    """Yield a record's columns and values. The input's fields with a `taken` name get `REF`."""
    own = {"source": record.origin, "formula": record.atoms.get_chemical_formula()}
    for name, text in own.items():
        yield f"_{name}" if name in record.info else name, text
    for name, value in record.info.items():
        if name == "bonds" and record.atoms.has("implicit_hydrogens") and np.ndim(value) == 2:
            continue  # These are from a SMILES or an SDF record, and no field of the user's.
        column = name
        while column in taken or (column != name and column in record.info):
            column = REF + column
        if isinstance(value, np.ndarray) and (shape := value.squeeze().shape) in _COMPONENTS:
            names = (f"{column}_{each}" for each in _COMPONENTS[shape].split())
            yield from zip(names, value.ravel().tolist(), strict=True)
        elif isinstance(value, int | float) and name in record.spellings:
            spelling = text_of(record.spellings[name]).rstrip(",")
            yield column, value if spelling == str(value) else spelling  # 1.10 stays 1.10
        elif isinstance(value, np.ndarray | np.generic) and value.size == 1:
            yield column, value.item()
        else:
            yield column, value if isinstance(value, str | int | float) else as_json(value)
    for name in predicted:
        if name in record.arrays and name not in _LEFT_OUT:
            yield name, as_json(record.arrays[name])
    if FORCES.name in record.arrays:
        yield _MAX_FORCE, float(np.linalg.norm(record.arrays[FORCES.name], axis=1).max())


def _as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula and not NUMBER.fullmatch(cell) else cell
