"""LAMMPS's dumps and data files are read by ASE, which would take their types for elements."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from ..frame import ASE_UNITS, Frame, open_text
from ..options import Options
from .elements import numbers_of_types
from .other import images


def read_dump(path: Path, options: Options) -> Iterator[Frame]:
    with open_text(path) as file:
        header = [line.strip() for line in itertools.islice(file, 20)]
    columns = next((line.split() for line in header if line.startswith("ITEM: ATOMS")), [])
    # ASE converts from the style that it is told. Without one, the user's units apply.
    style = header[header.index("ITEM: UNITS") + 1] if "ITEM: UNITS" in header else None
    for atoms in images(path, "lammps-dump-text", units=style or "metal"):
        if "element" not in columns and ("mass" not in columns or options.types is not None):
            atoms.numbers = numbers_of_types(atoms.arrays["type"], options)
        frame = Frame.of(atoms, units=ASE_UNITS if style else {})
        frame.fields.pop("energy", None)  # a dump has none, and ASE makes up a 0
        yield frame


def read_data(path: Path, options: Options) -> Iterator[Frame]:
    for atoms in images(path, "lammps-data"):
        if not atoms.has("masses") or options.types is not None:
            atoms.numbers = numbers_of_types(atoms.arrays["type"], options)
        yield Frame.of(atoms)
