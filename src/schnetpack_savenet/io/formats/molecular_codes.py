"""The logs of Gaussian, ORCA, NWChem and GAMESS are read here.

ASE gives their structures, energies and forces. cclib gives what ASE passes over: the charge, the
multiplicity, and the frame of Gaussian's dipole.
"""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.io.gaussian import read_gaussian_out
from ase.io.orca import get_chunks, read_orca_output
from scipy.spatial.transform import Rotation

from ..electronic import CHARGE, MULTIPLICITY
from ..frame import Frame, open_text, parsing
from ..options import Options
from . import other
from .other import NOT_CONVERGED

_UNFINISHED = "its calculation did not finish"
_GAUSSIAN_JOB_END = re.compile(r"(?<=\n)(?= (?:Normal|Error) termination)")
_ORCA_JOB_START = re.compile(r"\$+ +JOB NUMBER +\d+ +\$+|COMPOUND JOB +\d+")
_ORCA_END = "ORCA TERMINATED NORMALLY"
_ORCA_STRUCTURE = "CARTESIAN COORDINATES (ANGSTROEM)"


def _text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def _cclib(program: str, text: str) -> Any:
    import cclib.parser

    with warnings.catch_warnings(action="ignore"):
        parser = getattr(cclib.parser, program)(io.StringIO(text), loglevel=logging.CRITICAL)
        return parser.parse()


def _state(data: Any) -> dict[str, int]:
    return {CHARGE: int(data.charge), MULTIPLICITY: int(data.mult)}


def read_gaussian(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the frames of each job in a Gaussian log."""
    # ASE stops at the end of the first job, and linked jobs may differ in charge.
    for job in _GAUSSIAN_JOB_END.split(_text(path)):
        if "orientation:" in job:
            yield from _gaussian_job(job)


def _gaussian_job(text: str) -> list[Frame]:
    with parsing("a Gaussian log"):
        images = read_gaussian_out(io.StringIO(text), slice(None))
        data = _cclib("Gaussian", text)
        state = _state(data)
    frames = [Frame.of(atoms, is_output=True) for atoms in images]
    for frame in frames:
        frame.fields |= state
        if "energy" not in frame.fields:
            frame.failure = _UNFINISHED
    if "Convergence failure" in text:
        frames[-1].failure = NOT_CONVERGED
    elif "Convergence criterion not met" in text and "uadratic" not in text:
        # The job was told to go on regardless, and not to try again with SCF=XQC.
        for frame in frames:
            frame.failure = NOT_CONVERGED
    if " Total Energy, E(" in text:  # ASE would give the ground state's energy, with its forces
        for frame in frames:
            frame.failure = (
                "it is an excited state's calculation, such as TD-DFT, which is not read"
            )

    if "Standard orientation:" not in text:
        return frames
    has_input_frame = "Input orientation:" in text or "Z-Matrix orientation:" in text
    if not has_input_frame and any("forces" in frame.fields for frame in frames):
        raise ValueError(
            "its forces are in Gaussian's input orientation, which the log does not print; run "
            "it with NoSymm or Geom=PrintInputOrient"
        )
    # ASE's dipoles are in either orientation. cclib's is that of the last structure.
    for frame in frames:
        frame.fields.pop("dipole", None)
    finished = [frame for frame in frames if not frame.failure]
    if finished and len(getattr(data, "moments", ())) > 1:
        dipole = _turned_dipole(data, finished[-1].atoms)
        if dipole is not None:
            finished[-1].fields["dipole"] = dipole
    return frames


def _turned_dipole(data: Any, atoms: Atoms) -> np.ndarray | None:
    """Move the dipole from the standard orientation to that of `atoms`, if those are the same."""
    standard, dipole = data.atomcoords[-1], data.moments[1] * units.Debye
    if standard.shape != atoms.positions.shape:
        return None
    old_center, new_center = standard.mean(axis=0), atoms.positions.mean(axis=0)
    with warnings.catch_warnings(action="ignore"):  # a linear molecule may turn about its axis
        turn, *_ = Rotation.align_vectors(atoms.positions - new_center, standard - old_center)
    if np.abs(turn.apply(standard - old_center) + new_center - atoms.positions).max() > 1e-3:
        return None
    # An ion's dipole depends on the origin.
    return np.asarray(turn.apply(dipole - data.charge * old_center) + data.charge * new_center)


def read_orca(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the frames of each job in an ORCA log."""
    # ASE would join the forces of one job to the energy of the next.
    *finished, last = _ORCA_JOB_START.split(_text(path))
    for job in finished:
        if _ORCA_STRUCTURE in job:
            yield from _orca_job(job if _ORCA_END in job else f"{job}\n{_ORCA_END}\n")
    yield from _orca_job(last)


def _orca_job(text: str) -> Iterator[Frame]:
    if "SCF NOT CONVERGED" in text:
        yield Frame(Atoms(), failure="an SCF of this job failed: 'SCF NOT CONVERGED'")
        return
    # These two lines are the same in every version, unlike those that cclib needs besides.
    charges = set(re.findall(r"Total Charge\s+Charge\s+\.+\s+(-?\d+)", text))
    spins = set(re.findall(r"Multiplicity\s+Mult\s+\.+\s+(\d+)", text))
    if len(charges) != 1 or len(spins) != 1:
        raise ValueError(
            "this ORCA log does not state one total charge and one multiplicity; give a log for "
            "each job, at the normal print level"
        )
    state = {CHARGE: int(charges.pop()), MULTIPLICITY: int(spins.pop())}
    with parsing("an ORCA log"), warnings.catch_warnings(action="ignore"):
        images = read_orca_output(io.StringIO(text))
        steps = ["".join(lines) for lines in get_chunks(io.StringIO(text))]
    if any(_ORCA_STRUCTURE in step.partition("CARTESIAN GRADIENT")[2] for step in steps):
        raise ValueError(
            "this ORCA log has gradients of several structures that are no steps of one "
            "optimisation, which is not read; give a log for each structure"
        )
    for atoms in images:
        frame = Frame.of(atoms, is_output=True)
        frame.fields |= state
        if "energy" not in frame.fields:
            frame.failure = _UNFINISHED
        elif np.isnan(frame.fields["energy"]):  # which is how ASE marks it
            frame.failure = NOT_CONVERGED
        yield frame


def read_nwchem(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the frames of an NWChem log, which must all have one charge and one multiplicity."""
    text = _text(path)
    # The SCF module prints these with an equals sign, and the others with a colon.
    charges = {float(x) for x in re.findall(r"(?m)^ +(?:charge +=|Charge +:) +(-?[\d.]+) *$", text)}
    spins = {int(x) for x in re.findall(r"Spin multiplicity *: +(\d+)", text)}
    spins |= {int(x) + 1 for x in re.findall(r"open shells += +(\d+)", text)}
    if len(charges) > 1 or len(spins) > 1:
        raise ValueError(
            "the charge or the multiplicity changes within this NWChem log; give a log for each"
        )
    for frame in _with_state(path, options, "nwchem-out", "NWChem"):
        if spins:  # cclib counts each open shell twice
            frame.fields[MULTIPLICITY] = min(spins)
        yield frame


def read_gamess(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the frame of a GAMESS log of one single point."""
    # ASE would join the last energy to the first structure of an optimisation, or to other forces.
    if len(re.findall(r"FINAL .*ENERGY IS", _text(path))) > 1:
        raise ValueError(
            "this GAMESS log has several jobs or steps, which is not read; give a log for each "
            "single point, or read it with cclib and write extxyz"
        )
    yield from _with_state(path, options, "gamess-us-out", "GAMESS")


def _with_state(path: Path, options: Options, name: str, program: str) -> Iterator[Frame]:
    """Yield what ASE reads as the format `name`, with the state that cclib reads for `program`."""
    state = None
    for frame in other.read(path, options, name):
        if not frame.failure:
            with parsing(f"a log of {program}"):
                state = state or _state(_cclib(program, _text(path)))
            frame.fields |= state
        yield frame
