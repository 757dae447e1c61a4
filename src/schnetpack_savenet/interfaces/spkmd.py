"""Trained models in SchNetPack's own MD engine, `spkmd`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ase.stress import voigt_6_to_full_3x3_stress
from schnetpack import properties
from schnetpack.md.calculators import MDCalculator

from ..inference.catalog import PER_ATOM, why_missing
from ..inference.loading import load_model
from ..inference.predictor import Result


def as_tensors(results: Sequence[Result], names: Sequence[str]) -> dict[str, torch.Tensor]:
    """Joined over the structures, in SchNetPack's shapes."""
    arrays = {}
    for name in names:
        if any(name not in result for result in results):
            raise ValueError(why_missing(name))
        values = [np.atleast_1d(result[name]) for result in results]
        arrays[name] = np.concatenate(values) if name in PER_ATOM else np.stack(values)
        if name == properties.stress:
            arrays[name] = voigt_6_to_full_3x3_stress(arrays[name])
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


class SaVeNetMDCalculator(MDCalculator):
    """Predicts all molecules and replicas in one batch. The model file supplies cutoff and units.

    Properties go to the trajectory under SchNetPack's names, in ASE's units.
    """

    def __init__(
        self,
        model_file: str,
        required_properties: Sequence[str] = (),
        stress: bool = False,
        total_charge: float = 0.0,
        device: str | None = None,
        dtype: str | None = None,
    ) -> None:
        stress_key = properties.stress if stress else None
        super().__init__(
            list(required_properties), properties.forces, "eV", "Ang", properties.energy, stress_key
        )
        self.predictor, self.total_charge = load_model(model_file, device, dtype), total_charge

    def calculate(self, system: Any) -> None:
        frames = system.get_ase_atoms()
        for atoms in frames:
            atoms.info[properties.total_charge] = self.total_charge
        results = self.predictor.predict(frames, self.required_properties)
        for name, tensor in as_tensors(results, self.required_properties).items():
            self.results[name] = tensor.to(system.positions).contiguous()
        self._update_system(system)
