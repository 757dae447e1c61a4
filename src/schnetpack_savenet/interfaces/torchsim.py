"""Trained models in TorchSim, for MD and relaxation of many systems at once."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.stress import voigt_6_to_full_3x3_stress
from torch import Tensor

from ..inference.loading import Source, load_model

try:
    from torch_sim.models.interface import ModelInterface
except ImportError as error:
    raise ImportError("SaVeNetTorchSim needs TorchSim: pip install torch-sim-atomistic") from error


class SaVeNetTorchSim(ModelInterface):
    """A state's `charge` and `spin` (the multiplicity), where it has them, are inputs."""

    def __init__(
        self,
        ckpt: Source | Sequence[Source],
        device: str | torch.device | None = None,
        dtype: torch.dtype = torch.float64,
        precision: str | torch.dtype | None = None,
        compute_stress: bool = True,
        trusted: Collection[type] = (),
    ) -> None:
        """`dtype` is that of the states and results: total energies are too large for float32.
        `precision` is that of the network, which `load_model` calls `dtype`.
        """
        super().__init__()
        self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._dtype, self._compute_forces, self._compute_stress = dtype, True, compute_stress
        self.predictor = load_model(ckpt, self._device, precision, trusted)
        if refusal := self.predictor.refusal(["energy", "forces"]):
            raise ValueError(refusal)

    def forward(self, state: Any, **options: Any) -> dict[str, Tensor]:
        names = ["energy", "forces", "stress"][: 2 + self._compute_stress]
        results = self.predictor.predict(_frames(state), names)
        arrays = {
            "energy": np.array([result["energy"] for result in results]),
            "forces": np.concatenate([result["forces"] for result in results]),
        }
        if self._compute_stress:  # TorchSim has it zero without a volume
            stresses = np.array([result.get("stress", np.zeros(6)) for result in results])
            arrays["stress"] = voigt_6_to_full_3x3_stress(stresses)
        return {
            name: torch.tensor(a, dtype=self._dtype, device=self._device)
            for name, a in arrays.items()
        }


def _frames(state: Any) -> list[Atoms]:
    tensors = state.system_idx, state.atomic_numbers, state.positions, state.row_vector_cell
    system, numbers, positions, cells = (each.numpy(force=True) for each in tensors)
    pbc = np.broadcast_to(torch.as_tensor(state.pbc).numpy(force=True), (len(cells), 3))
    bounds = np.searchsorted(system, np.arange(len(cells) + 1))
    frames = [
        Atoms(numbers=numbers[a:b], positions=positions[a:b], cell=cell, pbc=periodic)
        for a, b, cell, periodic in zip(bounds[:-1], bounds[1:], cells, pbc, strict=True)
    ]
    for name in ("charge", "spin"):
        if (values := getattr(state, name, None)) is not None:
            for atoms, value in zip(frames, values.tolist(), strict=True):
                if value or name == "charge":  # a spin of 0 is one that was not stated
                    atoms.info[name] = value
    return frames
