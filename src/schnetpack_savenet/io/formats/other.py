"""Any other format is left to ASE, with what we know of its units and its failures."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms, units
from ase.io.formats import ioformats

from ..electronic import CHARGE
from ..frame import LENGTH, Frame, open_text, parsing
from ..labels import FORCES
from ..options import Options
from .elements import refuse_ambiguous
from .stated_units import read_stated_units

NOT_CONVERGED = "its SCF did not converge"

# These hold numbers in whatever units their writer had. ASE converts all others to its own.
_CONTAINERS = ("traj", "json", "bundletrajectory", "netcdftrajectory")
# ASE does not say which frame such a line belongs to, so it rules out all of its file's.
_FAILURES = {
    "espresso-out": "convergence NOT achieved",
    "aims-output": "SELF-CONSISTENCY CYCLE DID NOT CONVERGE",
    "castep-castep": "has not converged",
    "abinit-out": "not enough SCF cycles to converge",
    "gpaw-out": "Did not converge",
    "nwchem-out": "Calculation failed to converge",
    "gamess-us-out": "SCF IS UNCONVERGED",
}


def reader(name: str) -> Callable[[Path, Options], Iterator[Frame]]:
    """Return the reader for the format that ASE calls `name`."""
    return partial(read, name=name)


def read(path: Path, options: Options, name: str) -> Iterator[Frame]:
    """Yield the frames of a file in the format that ASE calls `name`."""
    text = ""
    if name in _FAILURES:
        with open_text(path) as file:
            text = file.read()
        if _FAILURES[name] in text:
            yield Frame(Atoms(), failure=f"an SCF of this file failed: '{_FAILURES[name]}'")
            return
    for atoms in images(path, name):
        frame = Frame.of(atoms, is_output=name not in _CONTAINERS)
        if name in _CONTAINERS:
            read_stated_units(frame, options)
        if name == "espresso-out" and (charge := _espresso_charge(text, atoms)):
            frame.fields[CHARGE] = charge
        yield frame


def read_xsf(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the frames of an XSF file, with the forces as they stand in it."""
    for atoms in images(path, "xsf"):
        frame = Frame.of(atoms, units={LENGTH: "Ang"})
        if FORCES.name in frame.fields:
            frame.fields[FORCES.name] = frame.fields[FORCES.name] / units.Hartree  # ASE's factor
            frame.doubts[FORCES.name] = "XSF forces are in Ha/Ang, but those for aenet in eV/Ang"
        yield frame


def read_pdb(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the frames of a PDB file, unless ASE would have to guess an ambiguous element."""
    with open_text(path) as file:
        for line in file:
            if line.startswith(("ATOM", "HETATM")) and not line[76:78].strip():
                refuse_ambiguous(line[12:16].strip())
    yield from read(path, options, "proteindatabank")


def images(path: Path, name: str, **settings: Any) -> Iterator[Atoms]:
    """Yield what ASE reads, or raise an error that names the format."""
    with parsing(ioformats[name].description):
        yield from ase.io.iread(
            str(path.absolute()),
            ":",
            name,
            parallel=False,
            do_not_split_by_at_sign=True,
            **settings,
        )


def _espresso_charge(text: str, atoms: Atoms) -> float:
    """Return the total charge, from the valences and the number of electrons in the log."""
    from ase.io.espresso import label_to_symbol

    table = text.partition("atomic species   valence")[2].partition("\n\n")[0]
    rows = [line.split() for line in table.splitlines()[1:]]
    valences = {label_to_symbol(row[0]): float(row[1]) for row in rows}
    electrons = text.partition("number of electrons       =")[2].split(maxsplit=1)
    if not electrons or not valences:
        return 0.0
    return round(sum(valences[symbol] for symbol in atoms.symbols) - float(electrons[0]), 2)
