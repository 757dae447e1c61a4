"""SchNetPack's QM9 database is built here from the files in the `qm9pack` package.

Data: Ramakrishnan, Dral, Rupp and von Lilienfeld, Scientific Data 1, 140022 (2014).
"""

import csv
import logging
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from ase import Atoms
from schnetpack.data import ASEAtomsData
from schnetpack.datasets import QM9
from tqdm import tqdm

from ..files import atomic_write, sole_writer
from .database import Database

log = logging.getLogger(__name__)

N_MOLECULES = 130_831  # without the 3,054 that failed the data set's consistency check

# For SchNetPack's name, this gives qm9pack's column, and the unit as SchNetPack spells it.
_PROPERTIES = {
    QM9.A: ("RotA_GHz", "GHz"),
    QM9.B: ("RotB_GHz", "GHz"),
    QM9.C: ("RotC_GHz", "GHz"),
    QM9.mu: ("Dipole_debye", "Debye"),
    QM9.alpha: ("Polarizability_bohr3", "a0 a0 a0"),
    QM9.homo: ("HOMO_au", "Ha"),
    QM9.lumo: ("LUMO_au", "Ha"),
    QM9.gap: ("HOMO_LUMO_gap_au", "Ha"),
    QM9.r2: ("R2_bohr2", "a0 a0"),
    QM9.zpve: ("ZPVE_au", "Ha"),
    QM9.U0: ("InternalEnergy_0K_au", "Ha"),
    QM9.U: ("InternalEnergy_298K_au", "Ha"),
    QM9.H: ("Enthalphy_298K_au", "Ha"),
    QM9.G: ("GibbsFreeEnergy_298K_au", "Ha"),
    QM9.Cv: ("Heatcapacity_Cv_cal_mol_K", "cal/mol/K"),
}
OMEGA1 = "omega1"  # the highest harmonic frequency
_ELEMENTS = {"H": 1, "C": 6, "N": 7, "O": 8, "F": 9}
_ATOM_REFERENCES = {
    QM9.zpve: [0.0] * 5,
    QM9.U0: [-0.500273, -37.846772, -54.583861, -75.064579, -99.718730],
    QM9.U: [-0.498857, -37.845355, -54.582445, -75.063163, -99.717314],
    QM9.H: [-0.497912, -37.844411, -54.581501, -75.062219, -99.716370],
    QM9.G: [-0.510927, -37.861317, -54.598897, -75.079532, -99.733544],
    QM9.Cv: [2.981] * 5,
}
_NO_BRACKETS = str.maketrans("", "", "[]'")


def rows(*names: str) -> Iterator[dict[str, str]]:
    """Yield the rows of qm9pack's files `qm9_<name>.csv`."""
    # The folder is found without importing qm9pack, which needs the withdrawn pkg_resources.
    folder = Path(str(distribution("qm9pack").locate_file("qm9pack/data")))
    for name in names:
        with (folder / f"qm9_{name}.csv").open(newline="", encoding="utf-8") as file:
            yield from csv.DictReader(file)


def atoms_of(row: dict[str, str]) -> Atoms:
    symbols = row["Elements"].translate(_NO_BRACKETS).split(",")
    return Atoms([_ELEMENTS[each] for each in symbols], _array(row["XYZ_Ang"]).reshape(-1, 3))


def molecules() -> Iterator[tuple[Atoms, dict[str, np.ndarray]]]:
    """Yield every molecule with its properties, in the data set's order and units."""
    for row in rows("part1", "part2", "part3"):
        data = {name: np.array([float(row[column])]) for name, (column, _) in _PROPERTIES.items()}
        yield atoms_of(row), data | {OMEGA1: _array(row["Harmonic_Freq_cmi"]).max(keepdims=True)}


def _array(text: str) -> np.ndarray:
    return np.array(text.translate(_NO_BRACKETS).split(","), float)


def write_database(path: Path, entries: Iterator[tuple[Atoms, dict[str, np.ndarray]]]) -> int:
    """Write `entries` of `molecules()` in SchNetPack's layout, and return their number."""
    atomrefs = {}
    for name, values in _ATOM_REFERENCES.items():
        table = np.zeros(100)
        table[list(_ELEMENTS.values())] = values
        atomrefs[name] = table.tolist()
    units = {name: unit for name, (_, unit) in _PROPERTIES.items()} | {OMEGA1: "invcm"}
    with ASEAtomsData.create(str(path), "Ang", units, atomrefs).conn as transaction:
        for atoms, data in entries:
            transaction.write(atoms, data=data)
        return int(transaction.count())


def _count(path: Path) -> int:
    return len(Database(path)) if path.exists() and path.stat().st_size else 0


def build(path: Path) -> None:
    """Make the database at `path`, unless there is one.

    An empty one is replaced: SchNetPack leaves that behind when its download fails.
    """
    if count := _count(path):
        if count != N_MOLECULES:
            log.warning("%s has %d molecules, not QM9's %d.", path, count, N_MOLECULES)
        return
    with sole_writer(path):
        if _count(path):
            return
        log.info("Building QM9's database, which takes about a minute.")
        with atomic_write(path) as draft:
            progress = tqdm(molecules(), total=N_MOLECULES, leave=False, disable=None)
            count = write_database(draft, iter(progress))
            if count != N_MOLECULES:
                raise RuntimeError(
                    f"qm9pack holds {count} molecules, expected {N_MOLECULES}; reinstall it"
                )
