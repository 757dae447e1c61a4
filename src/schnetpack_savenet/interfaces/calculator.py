"""A trained model serves here as an ASE calculator."""

import copy
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes

from ..inference.catalog import DERIVATIVES, why_missing
from ..inference.loading import Source, load_model
from ..io.bonds import graph_of
from ..io.electronic import state_of


class _Snapshot:
    """This keeps atoms as they are now. It puts off `Atoms.copy`, which is slow beside a step."""

    def __init__(self, atoms: Atoms) -> None:
        self.fingerprints, self.state = dict(_fingerprints(atoms)), state_of(atoms)
        self._cell, self._pbc = atoms.cell.array.copy(), atoms.pbc.copy()
        self.shallow = object.__new__(type(atoms))
        vars(self.shallow).update(vars(atoms))
        self.shallow.calc = None
        self.shallow.arrays = {name: array.copy() for name, array in atoms.arrays.items()}
        self.shallow.info = copy.deepcopy(atoms.info) if atoms.info else {}

    @cached_property
    def atoms(self) -> Atoms:
        atoms: Atoms = self.shallow.copy()
        atoms.cell, atoms.pbc = self._cell, self._pbc
        return atoms


def _fingerprints(atoms: Atoms) -> list[tuple[str, bytes]]:
    return [
        ("positions", atoms.positions.tobytes()),
        ("numbers", atoms.numbers.tobytes()),
        ("cell", atoms.cell.array.tobytes()),
        ("pbc", atoms.pbc.tobytes()),
    ]


def _are_equal(one: Any, other: Any) -> bool:
    return one is other or np.array_equal(one, other)


class SaVeNetCalculator(Calculator):
    """This is an ASE calculator for any model that `spktrain` trained with this package.

    Results are in ASE's units. `implemented_properties` lists what the model provides; those
    without a method on `Atoms` are read by name: `calc.get_property("homo", atoms)`.
    A list of models gives their mean, and their spread as `energy_std` and `forces_std`.

    Args:
        ckpt: a run folder, its `model.safetensors`, a `.ckpt` file, `best_model`, or the name of a
            ready model; or a list of those.
        device: by default a CUDA GPU if there is one, else the CPU.
        dtype: "float32" or "float64"; by default the precision of training.
        trusted: classes of your own that the model is built from.
        extrapolate: whether to answer outside what the model was trained on; see `load_model`.
    """

    def __init__(
        self,
        ckpt: Source | Sequence[Source],
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        trusted: Collection[type] = (),
        extrapolate: bool = False,
    ) -> None:
        super().__init__()
        self.predictor = load_model(ckpt, device, dtype, trusted, extrapolate)
        self.implemented_properties = list(self.predictor.properties)
        self._wanted = set(self.implemented_properties) - DERIVATIVES - {"forces_std"}

    @property
    def atoms(self) -> Atoms | None:
        """This is a copy of the atoms that the results belong to."""
        return None if self._last is None else self._last.atoms

    @atoms.setter
    def atoms(self, atoms: Atoms | None) -> None:
        self._last = None if atoms is None else _Snapshot(atoms)

    def __copy__(self) -> "SaVeNetCalculator":
        """Return a calculator that shares the model, and has results of its own."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), results=dict(self.results), _wanted=set(self._wanted))
        return twin

    def set(self, **parameters: Any) -> dict[str, Any]:
        """Refuse any parameter, since ASE's own method would take it and do nothing with it."""
        if parameters:
            raise ValueError(
                f"this calculator has no parameter {', '.join(parameters)}; state a charge or a "
                "multiplicity in atoms.info"
            )
        return {}

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        """Return what has changed since the last result, by exact comparison.

        ASE's own comparison passes over `atoms.info`, where charge and spin are stated.
        """
        last = self._last
        if last is None:
            return list(all_changes)
        changes = [name for name, now in _fingerprints(atoms) if now != last.fingerprints[name]]
        if state_of(atoms) != last.state:
            changes.append("initial_charges")
        if not all(map(_are_equal, graph_of(atoms), graph_of(last.shallow))):
            changes.append("numbers")
        return changes

    def get_property(
        self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True
    ) -> Any:
        if refusal := self.predictor.refusal([name]):
            raise PropertyNotImplementedError(refusal)
        try:
            return super().get_property(name, atoms, allow_calculation)
        except PropertyNotImplementedError:
            raise PropertyNotImplementedError(why_missing(name)) from None

    def get_hessian(self, atoms: Atoms | None = None) -> np.ndarray:
        """Return the energy's second derivatives by position, (3 n_atoms, 3 n_atoms) in eV/Å²."""
        return np.asarray(self.get_property("hessian", atoms))

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        atoms = self.atoms if atoms is None else atoms
        if atoms is None:
            raise ValueError("there are no atoms to calculate")
        self.results = {}
        self.atoms = atoms
        if "forces_std" in properties:
            properties = [*properties, "forces"]
        # What was asked for once will be again, and one pass then gives everything.
        if "stress" in properties or ("forces" in properties and any(atoms.pbc)):
            self._wanted |= {"forces", "stress"}
        if "forces" in properties:
            self._wanted.add("forces")
        [self.results] = self.predictor.predict([atoms], self._wanted | set(properties))
