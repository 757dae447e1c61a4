"""Each format has a reader that yields its frames one at a time. This chooses the reader."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from ase.cell import Cell
from ase.io.formats import UnknownFileTypeError, filetype, get_compression, ioformats

from ...units import conversion
from ..frame import DataError, Frame, open_text
from ..label_units import length_unit
from ..options import Options, is_none, items_of, spelled
from . import cp2k, databases, deepmd, lammps, molecular_codes, npz, other, sdf, vasp, xyz

type Reader = Callable[[Path, Options], Iterator[Frame]]

_BY_SUFFIX: dict[str, Reader] = {
    ".db": databases.read_sqlite,
    ".aselmdb": databases.read_lmdb,
    ".sdf": sdf.read,
    ".npz": npz.read,
}
_BY_ASE_NAME: dict[str, Reader] = {
    "vasp-out": vasp.read_outcar,
    "vasp-xml": vasp.read_vasprun,
    "gaussian-out": molecular_codes.read_gaussian,
    "orca-output": molecular_codes.read_orca,
    "nwchem-out": molecular_codes.read_nwchem,
    "gamess-us-out": molecular_codes.read_gamess,
    "xsf": other.read_xsf,
    "proteindatabank": other.read_pdb,
    "lammps-data": lammps.read_data,
}
# Formats that no library reads rightly, by a mark near their start, with a way to convert them.
_REFUSED = {
    "BEGIN_CFG": ("an MLIP .cfg file", "read it with maml's MTPotential.read_cfgs"),
    "Psi4: An Open-Source": ("a Psi4 log", "read it with cclib, or run Psi4 through ASE"),
    "Q-Chem, Inc.": ("a Q-Chem log", "read it with cclib"),
    '"@module": "pymatgen': ("pymatgen JSON", "convert it with pymatgen's AseAtomsAdaptor"),
    '"@module":"pymatgen': ("pymatgen JSON", "convert it with pymatgen's AseAtomsAdaptor"),
    "HDF\n": ("an HDF5 file, as of ANI or SPICE", "read its arrays with h5py"),
}
_HEAD = 50_000  # characters


def frames(path: Path, options: Options | None = None) -> Iterator[Frame]:
    """Yield the frames of a file, or of a DeePMD folder."""
    options = options or Options()
    for frame in _reader(path)(path, options):
        if options.cell is not None and not frame.atoms.cell.any() and not is_none(options.cell):
            # The option is in Å, and the frame is still in the file's unit.
            scale = conversion("Ang", length_unit(frame, options))
            frame.atoms.cell, frame.atoms.pbc = _given_cell(options) * scale, True
        yield frame


def _reader(path: Path) -> Reader:
    if path.is_dir():
        return (
            other.reader("bundletrajectory") if (path / "metadata.json").exists() else deepmd.read
        )
    suffix = Path(get_compression(str(path))[0]).suffix.lower()
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    with open_text(path) as file:
        head = file.read(_HEAD)
    if suffix in (".xyz", ".extxyz") or not head:
        return _xyz_reader(head)
    if cp2k.is_log(head):
        return cp2k.read_log
    if lammps.is_dump(head):
        return lammps.read_dump
    name = _ase_name(path)
    if name not in ("traj", "netcdftrajectory", "abinit-gsr"):
        for mark, (title, remedy) in _REFUSED.items():
            if mark in head:
                raise DataError(f"{path} is {title}, which is not read; {remedy}, and write extxyz")
    if name in ("xyz", "extxyz") or (name is None and head.split("\n")[0].strip().isdecimal()):
        return _xyz_reader(head)
    if name is None:
        raise DataError(f"{path} is in no format that is known; convert it to extxyz")
    return _BY_ASE_NAME.get(name) or other.reader(name)


def _xyz_reader(head: str) -> Reader:
    return cp2k.read_trajectory if cp2k.is_trajectory(head) else xyz.read


def _ase_name(path: Path) -> str | None:
    try:
        # ASE takes a relative path that starts with "mysql" or "postgres" for a server.
        name = filetype(str(path.absolute()))
    except UnknownFileTypeError:
        return None
    return name if name in ioformats and ioformats[name].can_read else None


def _given_cell(options: Options) -> np.ndarray:
    try:
        numbers = np.array(items_of(options.cell), float)
        return Cell.new(numbers.reshape(3, 3) if len(numbers) == 9 else numbers).array
    except (TypeError, ValueError):
        raise ValueError(f"{spelled('cell')} needs 3, 6 or 9 numbers, or 'none'") from None
