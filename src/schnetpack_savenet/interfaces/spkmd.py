"""Trained models in SchNetPack's own MD engine, `spkmd`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ase.stress import voigt_6_to_full_3x3_stress
from schnetpack import properties
from schnetpack.md.calculators import MDCalculator

from ..inference.predictor import PER_ATOM, load_model, why_missing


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
        for name in self.required_properties:
            if any(name not in result for result in results):
                raise ValueError(why_missing(name))
            values = [result[name] for result in results]
            if name == properties.stress:
                array = voigt_6_to_full_3x3_stress(np.array(values))
            else:
                array = np.concatenate(values) if name in PER_ATOM else np.vstack(values)
            self.results[name] = torch.from_numpy(array).to(system.positions).contiguous()
        self._update_system(system)
