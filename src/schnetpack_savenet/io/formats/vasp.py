"""VASP's output is read here: OUTCAR by dpdata, and vasprun.xml by ASE.

An SCF that used all `NELM` steps counts as unconverged, since VASP 5 prints the same either way.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from ase import Atoms, units
from ase.io.formats import open_with_compression

from ..electronic import CHARGE
from ..frame import Frame, FrameError, open_text, parsing
from ..options import Options
from .elements import number_of
from .other import NOT_CONVERGED, images

_TITLE, _REMEDY = "a VASP OUTCAR", "give its vasprun.xml"
_STEP_END = "free  energy   TOTEN"


def read_outcar(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the steps that were computed ab initio. Those of VASP's own force field are not."""
    from dpdata.formats.vasp import outcar

    with open_text(path) as file:
        block = outcar.get_outcar_block(file)
        with parsing(_TITLE, _REMEDY):
            names, counts, types, max_steps, _ = outcar.system_info(block, type_idx_zero=True)
        numbers = [number_of(re.split(r"[\d.]", names[each])[0]) for each in types]
        charge, cell = _outcar_charge("\n".join(block), counts), None

        while block and _STEP_END in block[-1]:
            with parsing(_TITLE, _REMEDY):
                step = outcar.analyze_block(block, len(numbers), max_steps)
            positions, cells, free_energy, forces, pressure, converged = step
            cell = cells[-3:] or cell
            fields = _energies(free_energy, "".join(itertools.islice(file, 2)))
            if not positions:  # NWRITE=0 prints them for the first and the last step alone
                yield Frame(Atoms(), failure="the OUTCAR has no positions for this step")
            else:
                fields["forces"] = np.array(forces)
                if pressure is not None:
                    fields["stress"] = -pressure * 1000 * units.bar
                if charge:
                    fields[CHARGE] = charge
                failed = not converged or any("EDIFF was not reached" in line for line in block)
                atoms = Atoms(numbers, positions, cell=cell, pbc=True)
                yield Frame(
                    atoms, fields, is_output=True, failure=NOT_CONVERGED if failed else None
                )
            block = outcar.get_outcar_block(file)
    if any("TOTAL-FORCE" in line and "ML" not in line for line in block):
        raise ValueError("the file is cut short: this step has forces, but no energy")


def _energies(free_energy: float, next_lines: str) -> dict[str, object]:
    """Return both energies under ASE's names. dpdata reads only the free energy."""
    match = re.search(r"energy\(sigma->0\) =\s*(-?\d+\.\d+)", next_lines)
    return {"energy": float(match[1]) if match else free_energy, "free_energy": free_energy}


def _outcar_charge(header: str, counts: list[int]) -> float:
    valences = re.search(r"Ionic Valenz\s+ZVAL\s*=(.*)", header)
    electrons = re.search(r"NELECT\s*=\s*(\S+)\s+total number", header)
    if not valences or not electrons:
        return 0.0
    each_type = [float(each) for each in re.findall(r"\d+\.\d\d", valences[1])]
    charge = float(np.dot(each_type, counts)) - float(electrons[1])
    return round(charge, 1) if abs(charge) > 0.05 else 0.0  # valences have only two decimals


@dataclass
class _Run:
    """This is what ASE does not tell of a vasprun.xml."""

    max_steps: int | None = None
    valence: float = 0.0
    electrons: float | None = None
    scf_steps: list[int] = field(default_factory=list)  # of each ionic step


def read_vasprun(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the ionic steps of a vasprun.xml."""
    run = _survey(path)
    charge = round(run.valence - run.electrons, 2) if run.electrons and run.valence else 0.0
    for atoms, n_steps in zip(images(path, "vasp-xml"), run.scf_steps or [0], strict=False):
        failed = run.max_steps is not None and n_steps >= run.max_steps
        frame = Frame.of(atoms, is_output=True, failure=NOT_CONVERGED if failed else None)
        if charge:
            frame.fields[CHARGE] = charge
        yield frame


def _survey(path: Path) -> _Run:
    """Read the file once ahead of ASE, which would pass over an unfinished step or trip on it."""
    run = _Run()
    with open_with_compression(str(path), "rb") as file:
        try:
            for _, element in ElementTree.iterparse(file):
                name = element.get("name")
                if element.tag == "calculation":
                    run.scf_steps.append(len(element.findall("scstep")))
                    element.clear()
                elif name == "NELM" and run.max_steps is None:  # a later one is for GW
                    run.max_steps = int(element.text or 0)
                elif name == "NELECT":
                    run.electrons = float(element.text or 0)
                elif name == "atomtypes":
                    rows = [[cell.text or "" for cell in row] for row in element.iter("rc")]
                    run.valence = sum(int(row[0]) * float(row[3]) for row in rows)
        except ElementTree.ParseError as error:
            message = f"the file is cut short or damaged ({error})"
            raise FrameError(len(run.scf_steps), message) from None
    return run
