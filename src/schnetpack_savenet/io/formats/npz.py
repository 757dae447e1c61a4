"""The NumPy archives of sGDML, PhysNet, rMD17 and NequIP are read here, a row at a time."""

import itertools
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from ase import Atoms

from ..frame import LENGTH, Frame
from ..labels import ENERGY, FORCES, may_be_per_atom
from ..options import Options
from ..own_labels import forms_of, per_atom_by_name, undecided

_NUMBERS = ("z", "Z", "nuclear_charges", "atomic_numbers", "numbers")
_POSITIONS = ("R", "coords", "positions", "pos")
_CELLS = ("lattice", "cell", "cells", "box")
_NAMES = {"E": "energy", "energies": "energy", "F": "forces", "D": "dipole", "Q": "charge"}


def read(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the frames of an archive, without the atoms that only pad them."""
    with np.load(path) as archive, zipfile.ZipFile(path) as members:
        numbers_key, positions_key, cell_key = (
            next((name for name in names if name in archive), None)
            for names in (_NUMBERS, _POSITIONS, _CELLS)
        )
        if numbers_key is None or positions_key is None:
            raise ValueError(
                f"an npz file needs one of {_NUMBERS} and one of {_POSITIONS}, but this has "
                + ", ".join(archive)
            )
        arrays = {name: _NpyRows(members.open(f"{name}.npy")) for name in archive}
        n_frames = arrays[positions_key].shape[0]
        # With no more axes than one frame needs, these arrays are those of every frame.
        axes = {numbers_key: 1, cell_key: 2, "pbc": 1}
        streams: dict[str, Iterator[Any]] = {}
        for name, array in arrays.items():
            if array.dtype.kind not in "biufUS":
                continue
            if len(array.shape) <= axes.get(name, 0):
                streams[name] = itertools.repeat(archive[name][()])
            elif array.shape[0] == n_frames:
                streams[name] = iter(array)
            elif name in _NAMES or name in axes:
                raise ValueError(f"{name} has shape {array.shape}, for {n_frames} frames")

        units = _units(archive)
        unit_fields = {ENERGY.name: "e_unit", FORCES.name: "e_unit", LENGTH: "r_unit"}
        for _ in range(n_frames):
            row = {name: _plain(next(stream)) for name, stream in streams.items()}
            real = row[numbers_key] > 0  # smaller molecules are padded
            atoms = Atoms(row.pop(numbers_key)[real], row.pop(positions_key)[real])
            if cell_key is not None:
                # sGDML's lattice has the vectors as its columns.
                cell = row.pop(cell_key)
                atoms.cell = cell.T if cell_key == "lattice" else cell
                atoms.pbc = row.pop("pbc", bool(cell.any()))
            fields = {_NAMES.get(name, name): value for name, value in row.items()}
            for name, value in fields.items():
                if np.shape(value)[:1] == real.shape and _is_per_atom(
                    name, value, not real.all(), options
                ):
                    fields[name] = value[real]
            yield Frame(atoms, fields, units, unit_fields=unit_fields)


def _is_per_atom(name: str, value: np.ndarray, is_padded: bool, options: Options) -> bool:
    """Say whether an array that has a row for each atom, padding included, is meant so."""
    if may_be_per_atom(name) or all(per_atom for per_atom, _ in forms_of(value, len(value))):
        return True
    said = per_atom_by_name(options)
    if is_padded and name in said and said[name] is None:
        raise ValueError(undecided(name))
    return bool(said.get(name))


def _units(archive: Any) -> dict[str, str | None]:
    from_rmd17 = "old_indices" in archive
    energy = str(archive["e_unit"].astype(str)) if "e_unit" in archive else None
    units = {ENERGY.name: energy or ("kcal/mol" if from_rmd17 else None)}
    if "r_unit" in archive or from_rmd17:
        units[LENGTH] = str(archive["r_unit"].astype(str)) if "r_unit" in archive else "Ang"
        if units[ENERGY.name]:
            units[FORCES.name] = f"{units[ENERGY.name]}/{units[LENGTH]}"
    return units


def _plain(value: Any) -> Any:
    """Return text as a `str`, and anything else as it is."""
    is_text = value.dtype.kind in "US" and value.ndim == 0
    return str(value.astype(str)) if is_text else value


class _NpyRows:
    """This yields the rows of an array in an archive, without loading all of them."""

    def __init__(self, file: IO[bytes]) -> None:
        formats = np.lib.format
        old = formats.read_magic(file) == (1, 0)
        read_header = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
        self.file = file
        self.shape, self.by_column, self.dtype = read_header(file)

    def __iter__(self) -> Iterator[np.ndarray]:
        if self.by_column:
            yield from np.frombuffer(self.file.read(), self.dtype).reshape(self.shape, order="F")
            return
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        for _ in range(self.shape[0]):
            yield np.frombuffer(self.file.read(size), self.dtype).reshape(self.shape[1:])
