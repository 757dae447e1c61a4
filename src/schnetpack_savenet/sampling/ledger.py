"""Costly labels are computed here, and each goes to disk as soon as it has been paid for."""

from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from contextlib import suppress
from functools import partial
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.singlepoint import SinglePointCalculator

from ..errors import one_line
from ..files import atomic_write
from .calculators import Labeller, energy_of


def compute(labeller: Labeller, structure: Atoms) -> Atoms | str:
    """Return the structure with its labels, or why that failed. This may run on another host."""
    atoms = structure.copy()
    atoms.constraints = []  # Forces on fixed atoms are labels too.
    try:
        labeller.attach(atoms, is_shared=False)
        results = {}
        # The stress comes first, since a calculator that lacks it would run again to look for it.
        if atoms.pbc.all() and "stress" in getattr(atoms.calc, "implemented_properties", ()):
            with suppress(PropertyNotImplementedError):
                results["stress"] = atoms.get_stress()
        results |= {"forces": atoms.get_forces(), "energy": energy_of(atoms)}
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
        if executor is None:
            for number, atoms in due.items():
                self._store(number, compute(labeller, atoms))
            return
        futures = {}
        try:
            for number, atoms in due.items():
                future = executor.submit(compute, labeller, atoms)
                futures[future] = number
                # This also stores what ends after an interruption, while the executor shuts down.
                future.add_done_callback(partial(self._store_job, number))
            for future in as_completed(futures):
                self._store_job(futures[future], future)
                if isinstance(error := future.exception(), BrokenExecutor):
                    raise error
        except BrokenExecutor as error:
            raise ValueError(
                f"the executor broke ({error}); repeat the command to go on"
            ) from error
        finally:
            for future in futures:
                future.cancel()

    def _store_job(self, number: int, future: Future[Atoms | str]) -> None:
        """Store a job's outcome, unless it never ran or its whole executor broke."""
        if not future.cancelled() and not isinstance(error := future.exception(), BrokenExecutor):
            self._store(number, f"its job failed: {error!r}" if error else future.result())

    def _store(self, number: int, outcome: Atoms | str) -> None:
        if isinstance(outcome, str):
            with atomic_write(self._path(number, "failed")) as draft:
                draft.write_text(outcome + "\n", "utf-8")
        else:
            with atomic_write(self._path(number, "xyz")) as draft:
                ase.io.write(draft, outcome, "extxyz")

    def labelled(self) -> dict[int, Atoms]:
        """Return the labelled frames by their numbers."""
        paths = sorted(self._folder.glob("[0-9]*.xyz"))
        return {
            int(path.stem): next(ase.io.iread(path, format="extxyz", do_not_split_by_at_sign=True))
            for path in paths
        }

    def failures(self) -> list[Path]:
        """Return the files that say why a frame failed."""
        return sorted(self._folder.glob("[0-9]*.failed"))

    def _path(self, number: int, kind: str) -> Path:
        return self._folder / f"{number:04}.{kind}"
