"""A trained model runs here in SchNetPack's own MD engine, `spkmd`."""

from collections.abc import Collection, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
import torch
from ase import Atoms
from ase.stress import voigt_6_to_full_3x3_stress
from schnetpack import properties
from schnetpack.md.calculators import MDCalculator

from ..inference.catalog import why_missing
from ..inference.loading import load_model
from ..inference.predictor import Result
from ..io.electronic import CHARGE, State
from ..io.options import Options
from ..io.samples import samples


def as_tensors(
    results: Sequence[Result], names: Sequence[str], per_atom: Collection[str]
) -> dict[str, torch.Tensor]:
    """Return the properties `names`, joined over the structures, in SchNetPack's shapes."""
    arrays = {}
    for name in names:
        if any(name not in result for result in results):
            raise ValueError(why_missing(name))
        values = [np.atleast_1d(result[name]) for result in results]
        arrays[name] = np.concatenate(values) if name in per_atom else np.stack(values)
        if name == properties.stress:
            arrays[name] = voigt_6_to_full_3x3_stress(arrays[name])
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


class SaVeNetMDCalculator(MDCalculator):
    """This predicts all molecules and replicas at once. The model file supplies cutoff and units.

    Properties go to the trajectory under SchNetPack's names, in ASE's units.
    """

    def __init__(
        self,
        model_file: str,
        required_properties: Sequence[str] = (),
        stress: bool = False,
        total_charge: float | None = None,
        device: str | None = None,
        dtype: str | None = None,
        spin_multiplicity: int | None = None,
        molecule_file: str | None = None,
        extrapolate: bool = False,
    ) -> None:
        """Load the model, and read charges and spins from `molecule_file`.

        SchNetPack's system keeps neither. `total_charge` and `spin_multiplicity`, where given,
        apply to every molecule instead.
        """
        stress_key = properties.stress if stress else None
        super().__init__(
            list(required_properties), properties.forces, "eV", "Ang", properties.energy, stress_key
        )
        self.predictor = load_model(model_file, device, dtype, extrapolate=extrapolate)
        self._given = State(total_charge, spin_multiplicity).as_info()
        self._frames: list[Atoms] = []
        self._contents: list[object] = []  # what those frames were made from
        self._starts = _read_starts(molecule_file) if molecule_file else []
        charges = self.predictor.description.conditions[CHARGE]
        if len(charges) > 1 and total_charge is None and not molecule_file:
            raise ValueError(
                f"the model knows the charges {charges}, and a stored system states none; give "
                "calculator.total_charge"
            )

    def calculate(self, system: Any) -> None:
        results = self.predictor.predict(self._frames_of(system), self.required_properties)
        tensors = as_tensors(results, self.required_properties, self.predictor.per_atom)
        for name, tensor in tensors.items():
            self.results[name] = tensor.to(system.positions).contiguous()
        self._update_system(system)

    def _frames_of(self, system: Any) -> list[Atoms]:
        """Return the molecules, replica by replica. To make them anew takes as long as a step."""
        lasting = system.n_atoms, system.atom_types, system.pbc
        contents = [system.n_replicas, *(each.numpy(force=True).tobytes() for each in lasting)]
        if contents != self._contents:
            self._frames, self._contents = system.get_ase_atoms(), contents
            for atoms, start in zip(self._frames, cycle(self._starts), strict=False):
                atoms.info = start.info
            for atoms in self._frames:
                atoms.info = atoms.info | self._given
        positions, cells = (
            np.divide(each.numpy(force=True), self.position_conversion, dtype=np.float64)
            for each in (system.positions, system.cells)
        )
        positions, first = positions.reshape(-1, 3), 0
        for atoms, cell in zip(self._frames, cells.reshape(-1, 3, 3), strict=True):
            atoms.positions[:], atoms.cell[:] = positions[first : first + len(atoms)], cell
            first += len(atoms)
        return self._frames


def _read_starts(path: str) -> list[Atoms]:
    """Return the file's structures, with nothing in their `info` but their charge and spin."""
    starts = []
    for sample in samples(Path(path), Options()):
        if sample.atoms.constraints:
            names = [type(each).__name__ for each in sample.atoms.constraints]
            kinds = ", ".join(dict.fromkeys(names))  # each only once
            raise ValueError(
                f"{sample.origin} has the constraint {kinds}, which spkmd cannot keep; remove it, "
                "or run the dynamics in ASE with SaVeNetCalculator"
            )
        starts.append(sample.structure)
    as_spkmd_reads = ase.io.read(path, ":")
    if len(starts) != len(as_spkmd_reads) or not all(map(_are_alike, starts, as_spkmd_reads)):
        raise ValueError(
            f"spkmd would misread the atoms, the cell or the unit of length in {path}; write it "
            "again with ase.io.write, from schnetpack_savenet.read_structures"
        )
    return starts


def _are_alike(one: Atoms, other: Atoms) -> bool:
    return (
        np.array_equal(one.numbers, other.numbers)
        and np.array_equal(one.pbc, other.pbc)
        and np.allclose(one.positions, other.positions)
        and np.allclose(one.cell, other.cell)
    )
