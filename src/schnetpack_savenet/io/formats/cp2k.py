"""CP2K's output is read here. A single point is in its log, which cp2kdata and dpdata read.

A trajectory is spread over `PROJECT-pos-1.xyz`, `PROJECT-frc-1.xyz`, `PROJECT-1.cell` and the log.
Any of the XYZ files, or the log, stands for all of them.
"""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units
from scipy.spatial import KDTree

from ...units import conversion
from ..electronic import CHARGE, MULTIPLICITY
from ..frame import DataError, Frame, open_text, parsing
from ..labels import STRESS
from ..options import Options, spelled
from . import xyz
from .other import NOT_CONVERGED

_COMMENT = re.compile(r"\s*i =\s*(?P<step>\d+),(\s*time =\s*\S+,)?\s*E =\s*(?P<energy>\S+)\s*")
_NAME = re.compile(r"(?P<project>.*)-(?P<kind>pos|frc|vel)-(?P<rest>.*)")
_ENERGY = re.compile(r"ENERGY\| Total FORCE_EVAL.* (\S+)")
_FORCE_UNIT = units.Hartree / units.Bohr
_MIN_SPACING = 0.5  # Å. Forces and velocities, in atomic units, lie far closer together.


def is_log(head: str) -> bool:
    """Say whether a file that starts with this text is a CP2K log."""
    return " CP2K| version string" in head


def is_trajectory(head: str) -> bool:
    """Say whether an XYZ file that starts with this text was written by CP2K."""
    lines = head.lstrip().splitlines()
    return len(lines) > 1 and bool(_COMMENT.fullmatch(lines[1]))


@dataclass(frozen=True)
class _Log:
    """This holds the settings that a log states in lines such as `DFT| Charge   1`."""

    text: str

    @classmethod
    def of(cls, path: Path) -> "_Log":
        with open_text(path) as file:
            return cls(file.read())

    def setting(self, name: str) -> str:
        match = re.search(rf"^ {re.escape(name)} +(\S+)$", self.text, re.MULTILINE | re.IGNORECASE)
        return match[1] if match else ""

    def state(self) -> dict[str, int]:
        names = {CHARGE: "DFT| Charge", MULTIPLICITY: "DFT| Multiplicity"}
        return {key: int(self.setting(name)) for key, name in names.items() if self.setting(name)}

    def pbc(self) -> list[bool]:
        axes = self.setting("CELL| Periodicity") or "XYZ"
        return [axis in axes for axis in "XYZ"]

    def fixed_cell(self) -> np.ndarray | None:
        if self.setting("GLOBAL| Run type") == "CELL_OPT" or re.search(
            r"Ensemble type +(NP|MSST|REFTRAJ|HYDRO)", self.text, re.IGNORECASE
        ):
            return None
        rows = re.findall(r"CELL\| Vector [abc] \[angstrom\]:((?: +\S+){3})", self.text)
        return np.array([row.split() for row in rows[:3]], float) if rows else None

    def failed_energies(self) -> list[float]:
        """Return the energy that follows each SCF that did not converge, in Hartree."""
        ends = self.text.split("SCF run NOT converged")[1:]
        matches = (_ENERGY.search(end) for end in ends)
        return [float(match[1]) for match in matches if match]


def read_log(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the single point in a log, or the trajectory that the log belongs to."""
    log = _Log.of(path)
    if log.setting("GLOBAL| Run type") not in ("ENERGY", "ENERGY_FORCE"):
        positions = path.with_name(f"{log.setting('GLOBAL| Project name')}-pos-1.xyz")
        if not positions.is_file():
            raise DataError(f"{path} is the log of a CP2K trajectory, which needs {positions}")
        yield from _trajectory(positions, log, options)
    elif "SCF run NOT converged" in log.text:
        yield Frame(Atoms(), failure=NOT_CONVERGED)
    else:
        yield _single_point(path, log)


def _single_point(path: Path, log: _Log) -> Frame:
    if not find_spec("cp2kdata"):
        raise DataError(f"{path} is a CP2K log, and needs the extra `cp2k`: pip install cp2kdata")
    # Importing cp2kdata would set up the root logger, unless that has a handler.
    logging.root.addHandler(placeholder := logging.NullHandler())
    from cp2kdata import Cp2kOutput

    logging.root.removeHandler(placeholder)
    with parsing("a CP2K log of one single point, at print level MEDIUM"):
        output = Cp2kOutput(path.name, path_prefix=str(path.parent))
        symbols, positions = output.get_chemical_symbols(), output.init_atomic_coordinates
        atoms = Atoms(symbols, positions, cell=output.get_init_cell(), pbc=log.pbc())
        is_recent = "energy [hartree]" in log.text
        fields = _recent_labels(path, log) if is_recent else _labels(output, log)
    return Frame(atoms, fields | log.state(), is_output=True)


def _labels(output: Any, log: _Log) -> dict[str, Any]:
    [energy] = output.energies_list
    fields = {"energy": float(energy) * units.Hartree}
    if "ATOMIC FORCES" in log.text:
        fields["forces"] = output.atomic_forces_list[0] * _FORCE_UNIT
    if output.has_stress():  # compression is positive in CP2K
        fields["stress"] = -output.stress_tensor_list[0] * units.GPa
    return fields


def _recent_labels(path: Path, log: _Log) -> dict[str, Any]:
    """Read the labels of CP2K 2025 or later. Only dpdata reads its forces, and none its stress."""
    from dpdata.formats.cp2k.output import get_frames

    [energy] = _ENERGY.findall(log.text)
    fields = {"energy": float(energy) * units.Hartree}
    if "FORCES| Atomic forces [hartree/bohr]" in log.text:
        [fields["forces"]] = get_frames(path)[6]
    elif "FORCES| Atomic forces" in log.text:
        raise ValueError("the forces are not in their default unit")
    if table := re.search(r"STRESS\| \w+ stress tensor \[(\w+)\]\n.*\n((?:.*\n){3})", log.text):
        rows = [line.split()[2:] for line in table[2].splitlines()]
        fields["stress"] = -np.array(rows, float) * conversion(table[1], STRESS.unit)
    return fields


def read_trajectory(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the steps of the trajectory that an XYZ file is a part of."""
    name = _NAME.fullmatch(path.name)
    if name is None:
        yield from _trajectory(path, _Log(""), options)
        return
    positions = path.with_name(f"{name['project']}-pos-{name['rest']}")
    if not positions.is_file():
        content = "forces" if name["kind"] == "frc" else "velocities"
        raise DataError(f"{path} holds CP2K's {content}, not positions; put {positions} beside it")
    logs = map(_Log.of, sorted([*path.parent.glob("*.out"), *path.parent.glob("*.log")]))
    own = [log.text for log in logs if log.setting("GLOBAL| Project name") == name["project"]]
    yield from _trajectory(positions, _Log("".join(own)), options)


def _trajectory(path: Path, log: _Log, options: Options) -> Iterator[Frame]:
    name = _NAME.fullmatch(path.name)
    forces_path = path.with_name(f"{name['project']}-frc-{name['rest']}") if name else None
    cell_path = path.with_name(f"{name['project']}-1.cell") if name else None
    forces = _steps(forces_path, options) if forces_path and forces_path.is_file() else None
    cells = _cells(cell_path) if cell_path and cell_path.is_file() else {}
    fixed_cell, pbc, state, failed = log.fixed_cell(), log.pbc(), log.state(), log.failed_energies()

    for step, energy, atoms in _steps(path, options):
        if _are_crowded(atoms.positions):
            raise ValueError(
                "its atoms nearly coincide, so it holds CP2K's forces or velocities, not "
                "positions; name the files PROJECT-pos-1.xyz and PROJECT-frc-1.xyz, as CP2K did"
            )
        if (cell := cells.get(step, fixed_cell)) is not None:
            atoms.cell, atoms.pbc = cell, pbc
        elif options.cell is None:
            raise ValueError(
                f"a CP2K trajectory states no cell for step {step}; put the run's log or .cell "
                f"file beside it, or give {spelled('cell')}, which is 'none' for a molecule"
            )
        fields = {"energy": energy * units.Hartree, "step": step, **state}
        if forces is not None:
            other_step, other_energy, vectors = next(forces, (None, None, atoms))
            if (other_step, other_energy) != (step, energy):
                raise ValueError(
                    f"{forces_path} has no forces for step {step} here; print both at each step"
                )
            fields["forces"] = vectors.positions * _FORCE_UNIT
        has_failed = any(abs(energy - each) < 1e-9 for each in failed)
        yield Frame(atoms, fields, is_output=True, failure=NOT_CONVERGED if has_failed else None)


def _are_crowded(points: np.ndarray) -> bool:
    """Say whether most points are too near another to be the positions of atoms."""
    distances, _ = KDTree(points).query(points, k=2)
    return bool(np.median(distances[:, 1]) < _MIN_SPACING)


def _steps(path: Path, options: Options) -> Iterator[tuple[int, float, Atoms]]:
    """Yield the number of each step, its energy in Hartree, and its atoms."""
    for comment, lines in xyz.blocks(path):
        if (match := _COMMENT.fullmatch(comment)) is None:
            raise ValueError(f"its comment is not that of a CP2K trajectory: {comment.strip()!r}")
        yield int(match["step"]), float(match["energy"]), xyz.frame_of("", lines, options).atoms


def _cells(path: Path) -> dict[int, np.ndarray]:
    """Return the cells by step. A row has the step, the time, three vectors in Å, and a volume."""
    return {int(row[0]): row[2:11].reshape(3, 3) for row in np.loadtxt(path, ndmin=2)}
