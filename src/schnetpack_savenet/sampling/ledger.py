"""Costly labels are computed here, and each goes to disk as soon as it has been paid for."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import suppress
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.singlepoint import SinglePointCalculator

from ..errors import one_line
from ..files import atomic_write
from .calculators import Labeller


def compute(labeller: Labeller, structure: Atoms) -> Atoms | str:
    """Return the structure with its labels, or why that failed. This may run on another host."""
    atoms = structure.copy()
    atoms.constraints = []  # Forces on fixed atoms are labels too.
    try:
        labeller.attach(atoms, is_shared=False)
        results = {"forces": atoms.get_forces(), "energy": atoms.get_potential_energy()}
        # With smearing, the forces belong to the free energy.
        results["energy"] = getattr(atoms.calc, "results", {}).get("free_energy", results["energy"])
        if atoms.pbc.all() and "stress" in getattr(atoms.calc, "implemented_properties", ()):
            with suppress(PropertyNotImplementedError):  # It may have been turned off.
                results["stress"] = atoms.get_stress()
    except Exception as error:  # A quantum code fails in any way.
        return f"{type(error).__name__}: {one_line(error)}"
    if not all(np.isfinite(value).all() for value in results.values()):
        return "its results hold NaN or infinity"
    labelled = structure.copy()
    labelled.calc = SinglePointCalculator(labelled, **results)
    return labelled


class Ledger:
    """This folder has a file `N.xyz` for each labelled frame, and `N.failed` for each failure."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def label(self, frames: Sequence[Atoms], labeller: Labeller, executor: Executor | None) -> None:
        """Label those of `frames` that have no file yet."""
        due = {
            number: atoms
            for number, atoms in enumerate(frames)
            if not any(self._path(number, kind).exists() for kind in ("xyz", "failed"))
        }
        for number, outcome in _outcomes(due, labeller, executor):
            if isinstance(outcome, str):
                with atomic_write(self._path(number, "failed")) as draft:
                    draft.write_text(outcome + "\n", "utf-8")
            else:
                with atomic_write(self._path(number, "xyz")) as draft:
                    ase.io.write(draft, outcome, "extxyz")

    def labelled(self) -> dict[int, Atoms]:
        """Return the labelled frames by their numbers."""
        paths = sorted(self._folder.glob("[0-9]*.xyz"))
        return {int(path.stem): ase.io.read(path, 0, "extxyz", False, True) for path in paths}

    def failures(self) -> list[Path]:
        """Return the files that say why a frame failed."""
        return sorted(self._folder.glob("[0-9]*.failed"))

    def _path(self, number: int, kind: str) -> Path:
        return self._folder / f"{number:04}.{kind}"


def _outcomes(
    frames: dict[int, Atoms], labeller: Labeller, executor: Executor | None
) -> Iterator[tuple[int, Atoms | str]]:
    """Yield each frame's number and outcome as it comes."""
    if executor is None:
        for number, atoms in frames.items():
            yield number, compute(labeller, atoms)
        return
    futures = {executor.submit(compute, labeller, atoms): n for n, atoms in frames.items()}
    try:
        for future in as_completed(futures):
            error = future.exception()
            yield futures[future], f"its job failed: {error!r}" if error else future.result()
    finally:
        for future in futures:
            future.cancel()
