"""Frames from each file format, one at a time. ASE and RDKit do the parsing."""

import io
import itertools
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat

import ase.db
import ase.io
import numpy as np
from ase import Atoms
from ase.io import extxyz
from ase.io.formats import filetype, get_compression, open_with_compression

from ...units import conversion
from ..bonds import BONDS, HYDROGENS, N_BONDS, from_rdkit, with_bonds

MAX_ATOMS = 1_000_000  # in one frame
LENGTH, ENERGY = "_length", "_energy"  # keys of `Frame.units` that cover every field


class FrameError(ValueError):
    """A fault that was found ahead of the frames being read."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


class DataError(ValueError):
    """A file cannot be read as it stands."""


@contextmanager
def naming_frame(path: Path, n_done: Callable[[], int]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # parsers meet a bad file with any kind of exception
        index = error.index if isinstance(error, FrameError) else n_done()
        cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        raise DataError(f"{path}, frame {index + 1}: {cause}") from error


@dataclass
class Frame:
    atoms: Atoms
    fields: dict[str, Any]  # everything else in the frame, under the file's own names
    # The units that the file states. None where it states none, and has no customary one either.
    units: dict[str, str | None] = field(default_factory=dict)
    references: dict[str, list[float]] = field(default_factory=dict)  # per field, by element


def frames(path: Path) -> Iterator[Frame]:
    suffix = Path(get_compression(str(path))[0]).suffix.lower()
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix](path)
    kind = filetype(str(path))
    return _read_xyz(path) if kind in ("xyz", "extxyz") else _read_with_ase(path, kind)


def _frame(atoms: Atoms, **more: Any) -> Frame:
    """Results come straight from the calculator: `get_forces` would apply constraints."""
    arrays = {k: v for k, v in atoms.arrays.items() if k not in ("numbers", "positions")}
    fields = atoms.info | arrays | (atoms.calc.results if atoms.calc else {})
    if "initial_charges" in arrays and not any(k.lower().endswith("charge") for k in fields):
        fields["total_charge"] = round(float(arrays["initial_charges"].sum()), 1)
    return Frame(atoms, fields, **more)


def _text(path: Path) -> IO[str]:
    binary: Any = open_with_compression(str(path), "rb")
    return io.TextIOWrapper(binary, encoding="utf-8-sig", errors="replace")


def _read_xyz(path: Path) -> Iterator[Frame]:
    """Frames are cut here: ASE would index the whole file first, and stop at a blank line."""
    with _text(path) as file:
        for line in file:
            if not line.strip():
                continue
            if not line.strip().isdecimal() or int(line) > MAX_ATOMS:
                raise ValueError(
                    f"expected a number of atoms up to {MAX_ATOMS:,}, but found {line[:60]!r}"
                )
            body = list(itertools.islice(file, int(line) + 1))
            if (found := sum(bool(each.strip()) for each in body[1:])) < int(line):
                raise ValueError(f"it is cut short after {found} of its {int(line)} atoms")
            _check_columns(body[1:])
            [atoms] = extxyz.read_xyz(io.StringIO(line + "".join(body)), 0, _parse_comment)
            yield _frame(atoms)


def _check_columns(lines: list[str]) -> None:
    if lines and (last := len(lines[-1].split())) < (first := len(lines[0].split())):
        raise ValueError(f"it is cut short: its last atom has {last} of {first} columns")


def _parse_comment(line: str) -> dict[str, Any]:
    # Under these exact names, ASE accepts only nine components.
    line = re.sub(r"(?<!\S)(stress|virial)(?=\s*=)", lambda match: match[0].upper(), line)
    line = re.sub(r"(?<!\S)(lattice|properties)(?=\s*=)", lambda m: m[0].title(), line, flags=re.I)
    info = extxyz.key_val_str_to_dict(line)
    if "Lattice" in info and not np.any(info["Lattice"]):
        info.setdefault("pbc", False)
    return {key.lower() if key in ("STRESS", "VIRIAL") else key: v for key, v in info.items()}


def _read_with_ase(path: Path, kind: str) -> Iterator[Frame]:
    units: dict[str, str | None] = {LENGTH: "Ang", ENERGY: "eV"} if "vasp" in kind else {}
    if kind == "vasp-xml":  # ASE passes over an unfinished step, or trips on it
        with open_with_compression(str(path), "rb") as file:
            _check_xml(file)
    count = 0
    for atoms in ase.io.iread(str(path), ":", kind, parallel=False, do_not_split_by_at_sign=True):
        yield _frame(atoms, units=units)
        count += 1
    if kind == "vasp-out":
        with _text(path) as lines:
            if sum("TOTAL-FORCE" in line for line in lines) > count:
                raise ValueError("the file is cut short: this step has forces, but no energy")


def _check_xml(file: IO[Any]) -> None:
    parser, steps = expat.ParserCreate(), []
    parser.EndElementHandler = lambda name: steps.append(name) if name == "calculation" else None
    try:
        parser.ParseFile(file)
    except expat.ExpatError as error:
        raise FrameError(len(steps), f"the file is cut short or damaged ({error})") from None


def _read_database(path: Path) -> Iterator[Frame]:
    database = ase.db.connect(str(path), type="db", use_lock_file=False)
    database.count()  # some versions of ASE read the metadata only then
    metadata = database.metadata
    units = dict(metadata.get("_property_unit_dict", {}))
    if "_distance_unit" in metadata:
        units[LENGTH] = metadata["_distance_unit"]
    references = metadata.get("atomrefs", {})
    # In pages, since ASE fetches all the rows of a selection at once.
    last = 0
    while rows := list(database.select(f"id>{last}", limit=1000, sort="id")):
        for row in rows:
            frame = _frame(row.toatoms(), units=units, references=references)
            frame.fields |= {**row.key_value_pairs, **row.data}
            if frame.fields.pop(N_BONDS, None) is not None:
                with_bonds(frame.atoms, frame.fields.pop(BONDS), frame.fields.pop(HYDROGENS))
            yield frame
        last = rows[-1].id


def _read_sdf(path: Path) -> Iterator[Frame]:
    from rdkit import Chem

    with _text(path) as file:
        for ends, lines in itertools.groupby(file, lambda line: line.startswith("$$$$")):
            if ends or not (record := "".join(lines)).strip():
                continue
            supplier = Chem.SDMolSupplier()
            supplier.SetData(record + "\n$$$$\n", sanitize=False, removeHs=False)
            if (molecule := next(supplier, None)) is None:
                raise ValueError("RDKit cannot read the record; it is cut short or malformed")
            atoms = from_rdkit(molecule)
            fields = {name: molecule.GetProp(name) for name in molecule.GetPropNames()}
            fields.setdefault("total_charge", Chem.GetFormalCharge(molecule))
            yield Frame(atoms, fields, {LENGTH: "Ang"})


# The arrays of sGDML, PhysNet and rMD17.
_NPZ_NUMBERS, _NPZ_POSITIONS = ("z", "Z", "nuclear_charges"), ("R", "coords")
_NPZ_NAMES = {"E": "energy", "energies": "energy", "F": "forces", "D": "dipole", "Q": "charge"}


def _read_npz(path: Path) -> Iterator[Frame]:
    with np.load(path) as archive, zipfile.ZipFile(path) as members:
        numbers_key, positions_key = (
            next((name for name in names if name in archive), None)
            for names in (_NPZ_NUMBERS, _NPZ_POSITIONS)
        )
        if numbers_key is None or positions_key is None:
            raise ValueError(
                f"an npz file needs one of {_NPZ_NUMBERS} and one of {_NPZ_POSITIONS}, but this "
                f"has {', '.join(archive)}"
            )
        units: dict[str, str | None] = {ENERGY: "kcal/mol" if "old_indices" in archive else None}
        for key, name in ((ENERGY, "e_unit"), (LENGTH, "r_unit")):
            if name in archive:
                units[key] = str(archive[name].astype(str))
                conversion(units[key], "eV" if key == ENERGY else "Ang")

        arrays = {name: _NpyRows(members.open(f"{name}.npy")) for name in archive}
        n_frames = arrays[positions_key].shape[0]
        shared = archive[numbers_key] if len(arrays[numbers_key].shape) == 1 else None
        for name in arrays.keys() & {*_NPZ_NAMES, *_NPZ_POSITIONS}:
            if arrays[name].shape[:1] != (n_frames,):
                raise ValueError(f"{name} has shape {arrays[name].shape}, for {n_frames} frames")
        streams = {
            name: iter(array)
            for name, array in arrays.items()
            if array.shape[:1] == (n_frames,) and array.dtype.kind in "iuf"
        }
        for _ in range(n_frames):
            row = {name: next(stream) for name, stream in streams.items()}
            numbers = row.pop(numbers_key) if shared is None else shared
            real = numbers > 0  # smaller molecules are padded
            atoms = Atoms(numbers[real], row.pop(positions_key)[real])
            for name in row.keys() & {"F", "forces"}:
                row[name] = row[name][real]
            yield Frame(atoms, {_NPZ_NAMES.get(k, k): v for k, v in row.items()}, units)


class _NpyRows:
    """The rows of an array in an archive, without loading all of them."""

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


_BY_SUFFIX = {
    ".xyz": _read_xyz,
    ".extxyz": _read_xyz,
    ".db": _read_database,
    ".sdf": _read_sdf,
    ".npz": _read_npz,
}
