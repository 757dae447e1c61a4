"""Plain and extended XYZ files are read here, with i-PI's cells and with the units that they state.

ASE's reader indexes the whole file first, stops at a blank line, and passes over surplus columns.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.cell import Cell
from ase.constraints import FixAtoms, FixCartesian

from ...units import conversion
from .. import comments
from ..frame import LENGTH, Frame, open_text
from ..labels import LABELS
from ..options import Options, spelled
from .elements import number_of, numbers_of_types
from .stated_units import read_stated_units

MAX_ATOMS = 1_000_000  # in one frame

_PLAIN = "species:S:1:pos:R:3"
_LAYOUT_KEYS = ("properties", "lattice", "pbc")
_SURPLUS = "extra_columns"  # of a file that does not name its columns
_NAMES = {
    **dict.fromkeys(["species", "symbols", "element", "elements"], "species"),
    **dict.fromkeys(["pos", "position", "positions"], "pos"),
    **dict.fromkeys(["z", "numbers"], "Z"),
    "charge": "charges",
}
_IPI_CELL = re.compile(r"CELL[({\[](\w+)[)}\]]:\s*((?:[-+.\deE]+\s+)+)")


class _Column(NamedTuple):
    name: str
    kind: str  # R, I, S or L
    start: int
    width: int


def read(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the frames of a plain or extended XYZ file."""
    for comment, lines in blocks(path):
        yield frame_of(comment, lines, options)


def blocks(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each frame's comment line and the lines of its atoms."""
    with open_text(path) as file:
        for line in file:
            if not line.strip():
                continue
            if not line.strip().isdecimal() or int(line) > MAX_ATOMS:
                raise ValueError(
                    f"expected a number of atoms up to {MAX_ATOMS:,}, but found {line[:60]!r}"
                )
            comment, lines = next(file, ""), list(itertools.islice(file, int(line)))
            if (found := sum(not each.isspace() for each in lines)) < int(line):
                raise ValueError(f"it is cut short after {found} of its {int(line)} atoms")
            yield comment, lines


def frame_of(comment: str, lines: list[str], options: Options) -> Frame:
    """Make a frame of its comment line and the lines of its atoms."""
    info, spellings = comments.parse(comment)
    layout = {key.lower(): info.pop(key) for key in list(info) if key.lower() in _LAYOUT_KEYS}
    arrays = _arrays(lines, layout.get("properties"))
    numbers = _numbers(arrays, comment, options)
    cell, pbc = _cell(layout, info, options)
    units = {}
    if match := _IPI_CELL.search(comment):
        units[LENGTH], cell = _ipi_cell(match, comment)
        pbc = True

    atoms = Atoms(numbers=numbers, positions=arrays.pop("pos"), cell=cell, pbc=pbc)
    if "move_mask" in arrays:
        atoms.constraints = _constraints(arrays.pop("move_mask").astype(bool))
    atoms.info = info
    atoms.arrays |= {name: array for name, array in arrays.items() if name not in LABELS}
    per_atom = dict.fromkeys(info, False) | dict.fromkeys(arrays, True)
    frame = Frame(atoms, info | arrays, units, spellings=spellings, per_atom=per_atom)
    read_stated_units(frame, options)
    return frame


@lru_cache
def _columns(properties: str) -> list[_Column]:
    if not re.fullmatch(r"([^:]+:[RISL]:[1-9]\d*(:|$))+", properties, re.IGNORECASE):
        raise ValueError(f"Properties is {properties!r}, expected a form such as {_PLAIN}")
    columns, start = [], 0
    for name, kind, width in itertools.batched(properties.rstrip(":").split(":"), 3):
        # With x and y beside it, a real z is a coordinate.
        known = name.lower() in _NAMES and (name.lower(), kind.upper()) != ("z", "R")
        columns.append(
            _Column(_NAMES[name.lower()] if known else name, kind.upper(), start, int(width))
        )
        start += int(width)
    return columns


def _arrays(lines: list[str], properties: str | None) -> dict[str, np.ndarray]:
    rows = [line.split() for line in lines]
    if properties is None:
        surplus = len(rows[0]) - 4 if rows else 0
        properties = f"{_PLAIN}:{_SURPLUS}:S:{surplus}" if surplus > 0 else _PLAIN
        if surplus > 0 and any(len(row) != len(rows[0]) for row in rows):  # remarks, not columns
            properties, rows = _PLAIN, [row[:4] for row in rows]
    columns = _columns(str(properties))
    width = columns[-1].start + columns[-1].width
    for number, row in enumerate(rows, 1):
        if len(row) < width and number == len(rows) > 1:
            raise ValueError(f"it is cut short: its last atom has {len(row)} of {width} columns")
        if len(row) != width:
            raise ValueError(
                f"atom {number} has {len(row)} columns, but Properties={properties} describes "
                f"{width}; correct one or the other"
            )
    table = np.array(rows, object).reshape(len(rows), width)
    arrays = {each.name: _values(each, table[:, each.start :][:, : each.width]) for each in columns}
    _join_components(arrays, "pos", "")
    _join_components(arrays, "forces", "f")
    if "pos" not in arrays or arrays["pos"].shape[1:] != (3,):
        raise ValueError(f"Properties={properties} has no positions; call them pos:R:3")
    return arrays


def _values(column: _Column, words: np.ndarray) -> np.ndarray:
    words = words[:, 0] if column.width == 1 else words
    if column.kind == "S":
        return words.astype(str)
    if column.kind == "L":
        return np.isin(words, ["T", "True", "true", "TRUE", "1"])
    try:
        return words.astype(float if column.kind == "R" else np.int64)
    except ValueError:
        numbers = [_fortran_number(word, column.name) for word in words.ravel()]
        return np.reshape(numbers, words.shape)


def _fortran_number(word: str, column: str) -> float:
    try:
        return float(word.upper().replace("D", "E"))
    except ValueError:
        raise ValueError(f"the column {column} holds {word!r}, which is not a number") from None


def _join_components(arrays: dict[str, np.ndarray], name: str, prefix: str) -> None:
    """Join columns such as fx, fy and fz into one vector."""
    by_case = {key.lower(): key for key in arrays}
    parts = [by_case.get(prefix + axis) for axis in "xyz"]
    if name not in arrays and all(parts):
        arrays[name] = np.column_stack([arrays.pop(str(part)) for part in parts])


def _numbers(arrays: dict[str, np.ndarray], comment: str, options: Options) -> Any:
    symbols = arrays.pop("species", None)
    if "Z" in arrays:
        return arrays.pop("Z")
    if symbols is None:
        raise ValueError("Properties has no elements; call them species:S:1")
    words = symbols.astype(str).tolist()
    from_lammps = "Timestep:" in comment
    if words and (from_lammps or options.types is not None) and all(map(str.isdecimal, words)):
        return numbers_of_types(map(int, words), options)
    numbers = [number_of(word) for word in words]
    if not all(word.isalpha() and word not in ("D", "T") for word in set(words)):
        arrays["original_species"] = symbols
    return numbers


def _cell(layout: Mapping[str, Any], info: Mapping[str, Any], options: Options) -> tuple[Any, Any]:
    cell, pbc = layout.get("lattice"), layout.get("pbc")
    if cell is not None:
        if isinstance(cell, str) or np.size(cell) != 9:
            raise ValueError(f"Lattice is {cell}, expected nine numbers in quotes")
        cell = np.reshape(cell, (3, 3))
    elif pbc is None and options.cell is None:
        for key in info:
            if key.lower() in ("cell", "box") and np.size(info[key]) in (3, 6, 9):
                raise ValueError(
                    f"it has {key}= and no Lattice; give the nine components as Lattice=, or use "
                    + spelled("cell")
                )
    if pbc is None:
        return cell, cell is not None and bool(cell.any())
    if isinstance(pbc, str) or np.size(pbc) not in (1, 3):
        raise ValueError(f'pbc is {pbc!r}, expected a form such as "T T F"')
    return cell, np.asarray(pbc, bool)


def _ipi_cell(match: re.Match[str], comment: str) -> tuple[str, np.ndarray]:
    """Return the unit of length and the cell in it. i-PI's default is the atomic unit."""
    units = dict(re.findall(r"(\w+)\{(\w*)\}", comment))
    cell_unit = units.pop("cell", "") or "Bohr"
    if not units.keys() <= {"positions", "x_centroid"}:
        raise ValueError(f"it holds i-PI's {', '.join(units)}, not positions; give that file")
    unit, numbers = "".join(units.values()) or "Bohr", np.array(match[2].split(), float)
    if match[1] != "abcABC" or len(numbers) != 6:
        raise ValueError(f"i-PI's CELL({match[1]}) is not read; write the cell as Lattice=")
    scale = conversion(cell_unit, "Ang") / conversion(unit, "Ang")
    return unit, Cell.fromcellpar(numbers).array * scale


def _constraints(free: np.ndarray) -> list[Any]:
    if free.ndim == 1:
        return [] if free.all() else [FixAtoms(mask=~free)]
    return [FixCartesian(index, mask=~row) for index, row in enumerate(free) if not row.all()]
