"""LAMMPS's dumps and data files are read by ASE, which would take their types for elements."""

import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from ase.io.lammpsrun import read_lammps_dump_text

from ..frame import Frame, open_text, parsing
from ..options import Options
from .elements import numbers_of_types
from .other import images

_REMEDY = "remove this frame, or end the file with a line break if it is whole"


def is_dump(head: str) -> bool:
    """Say whether a file that starts with this text is a LAMMPS dump."""
    return bool(re.search(r"^ITEM: TIMESTEP\s*$", head, re.MULTILINE))


def read_dump(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the frames of a text dump."""
    style = None
    for header, rows in _blocks(path):
        # ASE converts from the style that it is told. Without one, the user's units apply.
        style = _item(header, "UNITS") or style
        with parsing("a LAMMPS dump"):
            text = io.StringIO("\n".join(header) + "\n" + "".join(rows))
            atoms = read_lammps_dump_text(text, units=style or "metal")
        columns = header[-1].split()
        if "element" not in columns and ("mass" not in columns or options.types is not None):
            atoms.numbers = numbers_of_types(atoms.arrays["type"], options)
        frame = Frame.of(atoms, is_output=style is not None)
        frame.fields.pop("energy", None)  # a dump has none, and ASE makes up a 0
        yield frame


def _blocks(path: Path) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each frame's header and the lines of its atoms. ASE would pass over missing ones."""
    header = []
    with open_text(path) as file:
        for line in file:
            if line.strip():
                header.append(line.strip())
            if line.startswith("ITEM: ATOMS"):
                n_atoms = int(_item(header, "NUMBER OF ATOMS") or 0)
                rows = list(itertools.islice(file, n_atoms))
                n_whole = len(list(itertools.takewhile(_is_whole_row, rows)))
                if n_whole < n_atoms:
                    raise ValueError(
                        f"it is cut short after {n_whole} of its {n_atoms} atoms; {_REMEDY}"
                    )
                yield header, rows
                header = []
    if header:
        raise ValueError("it is cut short before its atoms; remove this frame")


def _is_whole_row(line: str) -> bool:
    return line.endswith("\n") and not line.isspace() and "ITEM:" not in line


def _item(header: list[str], name: str) -> str | None:
    """Return the line after `ITEM: name`, if the header has that."""
    title = f"ITEM: {name}"
    return header[header.index(title) + 1] if title in header else None


def read_data(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the structure of a data file."""
    for atoms in images(path, "lammps-data"):
        if not atoms.has("masses") or options.types is not None:
            atoms.numbers = numbers_of_types(atoms.arrays["type"], options)
        yield Frame.of(atoms)
