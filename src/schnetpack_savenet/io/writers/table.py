"""Records are written as CSV here, a row each. Of per-atom values only the largest force stays."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..comments import as_json, text_of
from ..labels import FORCES
from ..table import NUMBER
from .record import ERROR, Chunks, Record, Units

_MAX_HELD_ROWS = 100_000
_COMPONENTS = {(3,): "x y z", (6,): "xx yy zz yz xz xy", (3, 3): "xx xy xz yx yy yz zx zy zz"}

type Rows = list[dict[str, Any]]


def write(path: Path, chunks: Chunks, units: Units) -> None:
    with path.open("w", newline="", encoding="utf-8-sig") as file:  # the mark is for Excel
        writer, columns = csv.writer(file), list[str]()
        for rows in _from_a_success([dict(_cells(record)) for record in each] for each in chunks):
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


def _cells(record: Record) -> Iterator[tuple[str, Any]]:
    own = {"source": record.origin, "formula": record.atoms.get_chemical_formula()}
    for name, text in own.items():
        yield f"_{name}" if name in record.info else name, text
    for name, value in record.info.items():
        if isinstance(value, np.ndarray) and (shape := value.squeeze().shape) in _COMPONENTS:
            names = (f"{name}_{each}" for each in _COMPONENTS[shape].split())
            yield from zip(names, value.ravel().tolist(), strict=True)
        elif isinstance(value, int | float) and name in record.spellings:
            spelling = text_of(record.spellings[name]).rstrip(",")
            yield name, value if spelling == str(value) else spelling  # 1.10 stays 1.10
        elif isinstance(value, np.ndarray | np.generic) and value.size == 1:
            yield name, value.item()
        elif name != "bonds":
            yield name, value if isinstance(value, str | int | float) else as_json(value)
    if FORCES.name in record.arrays:
        yield "max_force", float(np.linalg.norm(record.arrays[FORCES.name], axis=1).max())


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula and not NUMBER.fullmatch(cell) else cell
