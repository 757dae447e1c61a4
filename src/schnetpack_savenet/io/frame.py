"""Every format is read into the same `Frame`, which holds what the file itself states."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ase import Atoms
from ase.io.formats import open_with_compression
from ase.outputs import all_outputs

from .labels import IMPORTED

LENGTH = "length"  # beside the labels' names, a key of `Frame.units`
# A library that reads a program's output has converted it to these already.
_ASE_UNITS = {LENGTH: "Ang"} | {each.name: each.unit for each in IMPORTED}
REF = "ref_"  # `savenet predict` puts this before the input's labels and units


@dataclass
class Frame:
    """A frame is one structure of a file, before any option is applied to it.

    Attributes:
        atoms: the elements, positions, cell and constraints, and the per-atom arrays.
        fields: everything but the structure, under the file's own names.
        per_atom: for the fields of which the format says so, whether each atom has a value.
        units: the units that the format or the file states, for `LENGTH` and for labels. None means
            that there is not even a customary one.
        ref_units: the same, for the fields whose names start with `REF`.
        field_units: the units that it states for single fields.
        unit_fields: the field that states each of those, by its key there. The keys of `ref_units`
            have `REF` before them.
        doubts: why the unit of a field, or the multiplicity, must be given by the user.
        references: for each field, the energies of isolated atoms by atomic number.
        spellings: the text of fields exactly as it stands in an extxyz file.
        failure: why the calculation that made the labels cannot be trusted.
        is_output: whether a library has read it from a program's output. It then has ASE's units
            and signs, whatever the options say.
    """

    atoms: Atoms
    fields: dict[str, Any] = field(default_factory=dict)
    units: Mapping[str, str | None] = field(default_factory=dict)
    ref_units: Mapping[str, str | None] = field(default_factory=dict)
    field_units: Mapping[str, str] = field(default_factory=dict)
    unit_fields: Mapping[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    references: Mapping[str, Mapping[int, float]] = field(default_factory=dict)
    spellings: Mapping[str, str] = field(default_factory=dict)
    failure: str | None = None
    is_output: bool = False
    per_atom: dict[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.is_output:
            self.units = _ASE_UNITS

    @classmethod
    def of(cls, atoms: Atoms, **more: Any) -> "Frame":
        """Make a frame of all that ASE has attached to `atoms`."""
        arrays = {k: v for k, v in atoms.arrays.items() if k not in ("numbers", "positions")}
        # Results come straight from the calculator, since `get_forces` would apply constraints.
        results = atoms.calc.results if atoms.calc else {}
        per_atom = dict.fromkeys(atoms.info, False) | dict.fromkeys(arrays, True)
        per_atom |= {name: _is_per_atom(name) for name in results if name in all_outputs}
        return cls(atoms, atoms.info | arrays | results, per_atom=per_atom, **more)


def _is_per_atom(result: str) -> bool:
    """Say whether ASE defines a calculator's result for each atom."""
    return all_outputs[result].shapespec[:1] == ("natoms",)


class DataError(ValueError):
    """A file cannot be used as it stands. The message names the file."""


class FrameError(ValueError):
    """A fault was found ahead of the frames being read, in the frame with this index."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


@contextmanager
def naming_frame(path: Path, n_done: Callable[[], int]) -> Iterator[None]:
    """Put the file and the frame, counted from 1, before the message of any error in the block."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # damaged archives and databases raise any kind of exception
        index = error.index if isinstance(error, FrameError) else n_done()
        raise DataError(f"{path}, frame {index + 1}: {error}") from error


@contextmanager
def parsing(title: str, remedy: str = "convert it to extxyz") -> Iterator[None]:
    """Replace whatever a library's parser raises by a message that names the format."""
    try:
        yield
    except Exception as error:
        raise ValueError(
            f"it cannot be read as {title}: it is unfinished, damaged, or of a version that the "
            f"reader does not know; if it is whole, {remedy}"
        ) from error


def open_text(path: Path) -> IO[str]:
    """Open a text file, which may be compressed."""
    binary: Any = open_with_compression(str(path), "rb")
    return io.TextIOWrapper(binary, encoding="utf-8-sig", errors="replace")
