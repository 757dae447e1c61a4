"""Files are imported into one database here, frame by frame, and their labels are then checked."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from tqdm import tqdm

from ..units import conversion
from .bonds import HAS_BONDS, N_BONDS, geometry_fault, stated_bonds
from .checks.census import Census, Row
from .checks.derivatives import check_derivatives
from .checks.outliers import outliers
from .checks.placeholders import placeholder_fault
from .checks.references import reference_fault
from .conversion import NO_WEIGHT, Reading, check_structure, convert_lengths, read_frame
from .database import (
    ASSIGNED,
    ISOLATED,
    N_TEST,
    NO_GEOMETRY,
    REPORT,
    TWINS,
    WEIGHTED,
    database_writer,
    describe_own_labels,
    remove_rows,
)
from .electronic import CHARGE, MOMENTS, MULTIPLICITY
from .formats import frames
from .frame import DataError, Frame, naming_frame
from .keys import Keys
from .labels import ENERGY, FORCES, IMPORTED, LABELS, STRESS, weight_key
from .limits import N_ELEMENTS
from .options import Options, spelled
from .own_labels import OwnLabels
from .partitions import SPLIT, Assignments, SplitField
from .report import FileReport
from .twins import Twins

# SchNetPack's own unit parser takes no powers.
_UNITS = {label.key: label.unit.replace("^3", "/Ang/Ang") for label in IMPORTED}
_UNITS |= {CHARGE: "e", MULTIPLICITY: ""}
_ISOLATION = 8.0  # Å from an atom to its periodic images
_SAME_ENERGY = 1e-3  # eV
_MAX_LEFT_OUT = 0.25  # More outliers than this share of the frames are no accidents.
_MAX_GROUPS = 8  # of files, whose signs and units are checked apart


class Import:
    """This is one import. As a string, it says what was found.

    With `for_training`, the database also records what a split must respect, and this report.
    """

    def __init__(self, options: Options, for_training: bool = False) -> None:
        self.options, self.n_rows = options, 0
        self.files: list[FileReport] = []
        self.elements: set[int] = set()
        self.keys: set[str] = set()  # of the rows' data
        self.references: dict[int, float] = {}
        self._no_geometry: str | None = None
        self._has_bonds = True  # on every frame
        self._own = OwnLabels(options)
        self._census, self._frame_numbers = Census(), array("i")
        self._for_training, self._assignments, self._twins = for_training, Assignments(), Twins()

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
        """Import the files. The database appears only if all is read and the checks pass."""
        for path in (*paths, *test_paths):
            if not path.exists():
                raise FileNotFoundError(f"there is no file {path}")
        with database_writer(output, {}) as (database, metadata):
            for path in paths:
                self._add(database, path)
            n_own = len(self._census)
            for path in test_paths:
                self._add(database, path)
            self._check_given_keys()
            removed = self._check_labels(database) if self.options.checks_labels else []
            if removed:
                remove_rows(database, removed)
            self.n_rows = len(self._census) - len(removed)
            self._require_frames()
            n_test = len(self._census) - n_own - sum(row >= n_own for row in removed)
            metadata |= self._metadata(n_test)
            if self._for_training:
                metadata[ASSIGNED] = self._assignments.rows(removed)
                metadata[TWINS] = self._twins.groups(removed, partial(self._read_row, database))
                metadata[REPORT] = str(self)

    # Reading

    def _add(self, database: Any, path: Path) -> None:
        for atoms, data in self._rows(path):  # whose failures, unlike the database's, name a frame
            database.write(atoms, data=data)
            self.elements.update(atoms.numbers.tolist())
            self.keys.update(data)
            self._has_bonds &= N_BONDS in data

    def _rows(self, path: Path) -> Iterator[tuple[Atoms, dict[str, Any]]]:
        report = FileReport(path, Keys(self.options), first_row=len(self._census))
        self.files.append(report)
        split = SplitField(self.options.split_key)
        with naming_frame(path, lambda: report.n_frames):
            source = frames(path, self.options)
            for frame in tqdm(
                source, path.name, unit=" frames", leave=False, delay=2, disable=None
            ):
                if row := self._row(frame, report, split):
                    yield row
                report.n_frames += 1
        if not report.n_frames:
            raise DataError(f"{path} holds no frames")
        report.used.add(split.name or "")

    def _row(
        self, frame: Frame, report: FileReport, split: SplitField
    ) -> tuple[Atoms, dict[str, Any]] | None:
        """Return the frame's structure and data, unless it is left out or is an isolated atom."""
        number = report.n_frames + 1
        if frame.failure:
            report.frames_left_out[number] = frame.failure
            return None
        convert_lengths(frame, self.options)
        check_structure(source := frame.atoms)
        reading = read_frame(frame, report.keys, self.options)
        is_first_energy = ENERGY.name in reading.labels and ENERGY.key not in report.counts
        report.add(reading)
        own = self._own.read(frame)
        for name, (key, _) in own.items():
            report.count(name, key)
            report.used.add(key)
        if not reading.labels and not own and NO_WEIGHT in reading.left_out.values():
            report.frames_left_out[number] = "its weight is 0"
            return None
        if fault := geometry_fault(source):
            if spatial := sorted(reading.labels.keys() - {ENERGY.name}):
                raise ValueError(f"its {spatial[0]} cannot be learnt, since {fault}")
            report.n_graphs += 1
            self._no_geometry = self._no_geometry or f"in {report.path}, frame {number}, {fault}"
        if is_first_energy:  # A database's references are in the unit of its energies.
            key, unit = reading.sources[ENERGY.name]
            for element, energy in frame.references.get(key, {}).items():
                self._add_reference(element, energy * conversion(unit, "eV"))
        if _is_isolated(source, reading) and not own:
            self._add_reference(int(source.numbers[0]), float(reading.labels[ENERGY.name][0]))
            report.n_isolated += 1
            return None

        data, part = _data_of(source, reading), split.part_of(frame.fields)
        data |= {name: values for name, (_, values) in own.items()}
        if part is not None:
            data[SPLIT] = part
        self._census.add(source, reading.state, reading.labels)
        self._frame_numbers.append(number)
        if FORCES.name in reading.labels and not reading.labels[FORCES.name].any():
            report.n_at_rest += 1
        if self._for_training:
            self._assignments.add(part)
            self._twins.add(source, reading.state)
        if STRESS.name in reading.sources:
            report.states_stress_unit = bool(
                self.options.stress_unit or frame.units.get(STRESS.name)
            )
        return Atoms(source.numbers, source.positions, cell=source.cell, pbc=source.pbc), data

    def _add_reference(self, number: int, energy: float) -> None:
        known = self.references.setdefault(number, energy)
        if abs(known - energy) > _SAME_ENERGY:
            raise ValueError(
                f"an isolated {chemical_symbols[number]} atom has the energy {energy:.6f} eV here, "
                f"but {known:.6f} eV earlier; keep only one of them"
            )

    # Checking

    def _check_given_keys(self) -> None:
        """Refuse a given field that no file has, or that one file has under another name."""
        missing = [report.keys.missing() for report in self.files]
        for report, own in zip(self.files, missing, strict=True):
            for quantity, has_rival in own.items():
                if has_rival or all(quantity in each for each in missing):
                    option = f"{quantity}_key"
                    raise DataError(
                        f"{report.path} has no field {getattr(self.options, option)!r}, given by "
                        f"{spelled(option)}. {report.keys.listing()}"
                    )

    def _check_labels(self, database: Any) -> list[int]:
        """Return the rows to leave out, or raise an error for a fault of a whole file."""
        census, read = self._census, partial(self._read_row, database)
        if not len(census):
            return []
        wild, or_off = outliers(census, read), f"; or give {spelled('checks', 'off')}"
        for row, reason in wild.items():
            self._file_of(row).frames_left_out[self._frame_numbers[row]] = reason
        if len(wild) > max(2, _MAX_LEFT_OUT * len(census)):
            first = min(wild)
            raise DataError(
                f"{self._origin(first)}: {wild[first]}, and {len(wild)} of {len(census)} frames "
                f"are like it; keep to one method and one unit in all files{or_off}"
            )

        rows = np.delete(np.arange(len(census)), list(wild))
        for reports, own in self._groups(rows):
            stated = all(report.states_stress_unit for report in reports)
            if placeholder := placeholder_fault(census, own, read):
                row, reason = placeholder
                raise DataError(f"{self._origin(row)}: {reason}{or_off}")
            verdict = check_derivatives(census, own, read, stated)
            if verdict.fault:
                raise DataError(f"{_names(reports)}: {verdict.fault}{or_off}")
            for report in reports:
                report.unjudged = [name for name in verdict.unjudged if name in report.counts]
        if fault := reference_fault(census, rows, self.references):
            raise DataError(
                f"{_names(self.files)}: the isolated atoms or atomrefs have another zero of energy "
                f"than the structures, since {fault} relative to them; compute them with the same "
                f"method, or remove them if they are subtracted already{or_off}"
            )
        return sorted(wild)

    def _groups(self, rows: np.ndarray) -> Iterator[tuple[list[FileReport], np.ndarray]]:
        """Yield each file with its rows. Very many files are taken a few neighbours at a time."""
        size = math.ceil(len(self.files) / _MAX_GROUPS)
        bounds = [*(report.first_row for report in self.files), len(self._census)]
        for first in range(0, len(self.files), size):
            end = min(first + size, len(self.files))
            own = rows[(rows >= bounds[first]) & (rows < bounds[end])]
            if len(own):
                yield self.files[first:end], own

    def _read_row(self, database: Any, index: int) -> Row:
        row = database.get(index + 1)
        data, atoms = row.data, Atoms(row.numbers, row.positions, cell=row.cell, pbc=row.pbc)
        return Row(atoms, {label.name: data[label.key] for label in IMPORTED if label.key in data})

    def _file_of(self, row: int) -> FileReport:
        return self.files[bisect_right(self.files, row, key=lambda each: each.first_row) - 1]

    def _origin(self, row: int) -> str:
        return f"{self._file_of(row).path}, frame {self._frame_numbers[row]}"

    def _require_frames(self) -> None:
        omissions = [line for report in self.files for line in report.omissions()]
        if omissions and not self.n_rows:
            raise DataError(f"{omissions[0]}; it is left out, and no frame remains to import")

    def _metadata(self, n_test: int) -> dict[str, Any]:
        references = [self.references.get(number, 0.0) for number in range(N_ELEMENTS)]
        has_references = self.references and ENERGY.key in self.keys
        own = self._own.labels(self.files[0].keys.listing())
        units = {key: unit for key, unit in _UNITS.items() if key in self.keys}
        return {
            "_property_unit_dict": units | {label.name: label.unit for label in own},
            **describe_own_labels(own),
            "atomrefs": {ENERGY.key: references} if has_references else {},
            ISOLATED: sorted(self.references),
            WEIGHTED: [label.key for label in IMPORTED if weight_key(label.key) in self.keys],
            N_TEST: n_test,
            HAS_BONDS: self._has_bonds,
            NO_GEOMETRY: self._no_geometry,
        }


def _data_of(atoms: Atoms, reading: Reading) -> dict[str, Any]:
    """Return what a database row holds beside its structure."""
    data: dict[str, Any] = {LABELS[name].key: value for name, value in reading.labels.items()}
    data |= {weight_key(LABELS[name].key): weight for name, weight in reading.weights.items()}
    state = reading.state
    if state.charge:
        data[CHARGE] = np.array([state.charge])
    # A radical's moments only repeat what its formula says, and must not make spin an input.
    if state.multiplicity and (state.spin_field != MOMENTS or state.high_spin):
        data[MULTIPLICITY] = np.array([float(state.multiplicity)])
    if atoms.has("implicit_hydrogens"):  # other programs' `bonds` may mean anything
        data |= stated_bonds(atoms)
    return data


def _is_isolated(atoms: Atoms, reading: Reading) -> bool:
    """Say whether a frame is one neutral atom with an energy, far from its periodic images."""
    if geometry_fault(atoms):  # such as methane without its hydrogens
        return False
    if len(atoms) > 1 or ENERGY.name not in reading.labels or reading.state.charge:
        return False
    reduced = atoms.cell.minkowski_reduce()[0] if atoms.pbc.all() else atoms.cell
    return bool((np.linalg.norm(np.asarray(reduced)[atoms.pbc], axis=1) >= _ISOLATION).all())


def _names(reports: Sequence[FileReport]) -> str:
    if len(reports) > 3:
        return f"{reports[0].path} to {reports[-1].path}"
    return ", ".join(str(report.path) for report in reports)
