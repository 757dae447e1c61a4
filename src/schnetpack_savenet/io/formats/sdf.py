"""SDF files are read by RDKit, with their titles, data fields and bonds."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..bonds import DRAWN, from_rdkit
from ..electronic import CHARGE, MULTIPLICITY, states_charge, states_spin
from ..frame import LENGTH, Frame, open_text
from ..options import Options, spelled
from .stated_units import read_stated_units

# RDKit gives two radical electrons both to a triplet and to an atom with this mark.
_SINGLET = re.compile(r"^M  RAD +1 +\d+ +1\s*$|^M  V30 .* RAD=1\b", re.MULTILINE)


def read(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the records of an SDF file."""
    with open_text(path) as file:
        for ends, lines in itertools.groupby(file, lambda line: line.startswith("$$$$")):
            if not ends and (record := "".join(lines)).strip():
                yield _frame(record, options)


def _frame(record: str, options: Options) -> Frame:
    from rdkit import Chem

    supplier = Chem.SDMolSupplier()
    supplier.SetData(record + "\n$$$$\n", sanitize=False, removeHs=False)
    if (molecule := next(supplier, None)) is None:
        raise ValueError("RDKit cannot read the record; it is cut short or malformed")
    fields: dict[str, Any] = {name: molecule.GetProp(name) for name in molecule.GetPropNames()}
    if title := molecule.GetProp("_Name").strip():
        fields = {"_title" if "title" in fields else "title": title} | fields
    if not states_charge(fields):
        fields[CHARGE] = Chem.GetFormalCharge(molecule)

    frame = Frame(from_rdkit(molecule), fields, {LENGTH: "Ang"})
    if len(frame.atoms) > 1 and not molecule.GetConformer().Is3D():
        frame.atoms.info[DRAWN] = True
    if "RAD" in record and not states_spin(fields):
        _read_radicals(frame, molecule, record)
    read_stated_units(frame, options)
    return frame


def _read_radicals(frame: Frame, molecule: Any, record: str) -> None:
    """Give the frame the multiplicity that its radical marks imply. A doublet needs none."""
    electrons = [atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms()]
    n_centers = len(electrons) - electrons.count(0)
    if n_centers > 1:
        frame.doubts[MULTIPLICITY] = (
            f"it has {n_centers} radical centres, whose spins may or may not pair; add a data "
            f"field 'multiplicity', or give {spelled('spin_key', 'none')} for the lowest"
        )
    elif sum(electrons) > 1 and not _SINGLET.search(record):
        frame.fields[MULTIPLICITY] = sum(electrons) + 1
