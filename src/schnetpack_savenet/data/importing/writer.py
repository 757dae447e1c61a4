"""Importing files into one database, frame by frame."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from tqdm import tqdm

from ...units import conversion
from ..bonds import HAS_BONDS, N_BONDS, stated_bonds
from ..writing import database_writer
from .keys import Keys
from .labels import STANDARD, label_of, structure_of, unit_of
from .options import Options, spelled
from .readers import DataError, Frame, frames, naming_frame

# Keys of the database's metadata.
N_TEST = "n_test"  # so many of the last rows came from test files
ISOLATED = "isolated_atoms"  # the elements whose `atomrefs` are energies of isolated atoms

_ISOLATION = 8.0  # Å from an atom to its periodic images
_SAME_ENERGY = 1e-3  # eV


@dataclass
class FileReport:
    path: Path
    keys: Keys
    n_frames: int = 0
    n_isolated: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    unusable: Counter[str] = field(default_factory=Counter)
    units: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [f"{self.path}: {self.n_frames} frames"]
        if self.n_isolated:
            lines[0] += f", of which isolated atoms: {self.n_isolated}"
        for quantity in (each for each in STANDARD if self.counts[each]):
            lines.append(
                f"  {STANDARD[quantity][0]:<14}{self.counts[quantity]:>8} frames, "
                f"from {self.keys.used[quantity]}"
                + (f" in {self.units[quantity]}" if self.units[quantity] else "")
            )
        for quantity, count in self.unusable.items():
            reason = "are periodic" if quantity == "dipole" else "have no periodic cell"
            lines.append(f"  left out the {quantity} of {count} frames, which {reason}")
        if not self.counts:
            lines.append(f"  no labels. {self.keys.listing()}")
        return "\n".join(lines)


class Import:
    """One import. As a string, it says what was found."""

    def __init__(self, options: Options) -> None:
        self.options, self.n_rows = options, 0
        self.files: list[FileReport] = []
        self.elements: set[int] = set()
        self.labels: set[str] = set()
        self.has_bonds = True  # on every frame
        self.references: dict[int, float] = {}

    def __str__(self) -> str:
        symbols = ", ".join(chemical_symbols[z] for z in sorted(self.elements))
        lines = [*map(str, self.files), f"{self.n_rows} structures of {symbols or 'no element'}"]
        if self.references:
            energies = (
                f"{chemical_symbols[z]} {e:.6f}" for z, e in sorted(self.references.items())
            )
            lines.append(f"Atom references in eV: {', '.join(energies)}")
        return "\n".join(lines)

    def write(self, output: Path, paths: Sequence[Path], test_paths: Sequence[Path] = ()) -> None:
        """The database appears at `output` only if every frame could be read."""
        for path in (*paths, *test_paths):
            if not path.is_file():
                raise FileNotFoundError(f"there is no file {path}")
        with database_writer(output, {}) as (database, metadata):
            n_train = self._add(database, paths)
            n_test = self._add(database, test_paths)
            self._check_given_keys()
            self.n_rows = n_train + n_test
            metadata |= self._metadata(n_test)

    def _add(self, database: Any, paths: Sequence[Path]) -> int:
        count = 0
        for path in paths:
            for atoms, data in self._structures(path):
                database.write(atoms, data=data)
                self.elements.update(atoms.numbers.tolist())
                self.labels.update(name for name in data if not name.startswith("_"))
                self.has_bonds &= N_BONDS in data
                count += 1
        return count

    def _structures(self, path: Path) -> Iterator[tuple[Atoms, dict[str, np.ndarray]]]:
        report = FileReport(path, Keys(self.options))
        self.files.append(report)
        with naming_frame(path, lambda: report.n_frames):
            for frame in tqdm(frames(path), path.name, unit=" frames", leave=False, delay=2):
                atoms, data = self._convert(frame, report)
                if _is_isolated(atoms, data):
                    self._add_reference(int(atoms.numbers[0]), float(data["energy"][0]))
                    report.n_isolated += 1
                else:
                    yield atoms, data
                report.n_frames += 1
        if not report.n_frames:
            raise DataError(f"{path} holds no frames")

    def _convert(self, frame: Frame, report: FileReport) -> tuple[Atoms, dict[str, np.ndarray]]:
        atoms, data = structure_of(frame, self.options), dict[str, np.ndarray]()
        if frame.atoms.has("implicit_hydrogens"):  # other programs' `bonds` may mean anything
            data |= stated_bonds(frame.atoms)
        for quantity, key in report.keys.find(frame.fields).items():
            unit = report.units[quantity] = unit_of(quantity, key, frame, self.options)
            label = label_of(quantity, key, frame.fields[key], unit, atoms)
            if label is None:
                report.unusable[quantity] += 1
            elif quantity != "charge" or label.any():
                data[STANDARD[quantity][0]] = label
                report.counts[quantity] += 1
            if quantity == "energy" and report.counts[quantity] == 1:
                for number, energy in enumerate(np.ravel(frame.references.get(key, []))):
                    if energy:
                        self._add_reference(number, energy * conversion(unit, "eV"))
        return atoms, data

    def _add_reference(self, number: int, energy: float) -> None:
        known = self.references.setdefault(number, energy)
        if abs(known - energy) > _SAME_ENERGY:
            raise ValueError(
                f"an isolated {chemical_symbols[number]} atom has the energy {energy:.6f} eV here, "
                f"but {known:.6f} eV earlier; keep only one of them"
            )

    def _check_given_keys(self) -> None:
        """A file may lack a label, but not have it under another name than the one given."""
        for report in self.files:
            for quantity, has_rival in report.keys.missing().items():
                if has_rival or all(quantity in each.keys.missing() for each in self.files):
                    option = f"{quantity}_key"
                    raise DataError(
                        f"{report.path} has no field {getattr(self.options, option)!r}, given by "
                        f"{spelled(option)}. {report.keys.listing()}"
                    )

    def _metadata(self, n_test: int) -> dict[str, Any]:
        references = [self.references.get(number, 0.0) for number in range(100)]
        return {
            "_property_unit_dict": {n: unit for n, unit in STANDARD.values() if n in self.labels},
            "atomrefs": {"energy": references}
            if self.references and "energy" in self.labels
            else {},
            ISOLATED: sorted(self.references),
            N_TEST: n_test,
            HAS_BONDS: self.has_bonds,
        }


def _is_isolated(atoms: Atoms, data: dict[str, np.ndarray]) -> bool:
    if len(atoms) > 1 or "energy" not in data or "total_charge" in data:
        return False
    reduced = atoms.cell.minkowski_reduce()[0] if atoms.pbc.all() else atoms.cell
    return bool((np.linalg.norm(np.asarray(reduced)[atoms.pbc], axis=1) >= _ISOLATION).all())
