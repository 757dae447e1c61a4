"""SDF files are read by RDKit, with their titles, data fields and bonds."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..bonds import from_rdkit
from ..electronic import CHARGE, states_charge
from ..frame import LENGTH, Frame, open_text
from ..options import Options
from .stated_units import stated_units


def read(path: Path, options: Options) -> Iterator[Frame]:
    from rdkit import Chem

    with open_text(path) as file:
        for ends, lines in itertools.groupby(file, lambda line: line.startswith("$$$$")):
            if ends or not (record := "".join(lines)).strip():
                continue
            supplier = Chem.SDMolSupplier()
            supplier.SetData(record + "\n$$$$\n", sanitize=False, removeHs=False)
            if (molecule := next(supplier, None)) is None:
                raise ValueError("RDKit cannot read the record; it is cut short or malformed")
            fields: dict[str, Any] = {n: molecule.GetProp(n) for n in molecule.GetPropNames()}
            if title := molecule.GetProp("_Name").strip():
                fields = {"_title" if "title" in fields else "title": title} | fields
            if not states_charge(fields):
                fields[CHARGE] = Chem.GetFormalCharge(molecule)
            units, field_units = stated_units(fields, (), options)
            yield Frame(from_rdkit(molecule), fields, units | {LENGTH: "Ang"}, field_units)
