"""A trained model runs here in TorchSim, for MD and relaxation of many systems at once."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.stress import voigt_6_to_full_3x3_stress
from torch import Tensor

from ..inference.loading import Source, load_model
from ..io.electronic import CHARGE, is_electronic, state_of

try:
    from torch_sim.models.interface import ModelInterface
except ImportError as error:
    raise ImportError("SaVeNetTorchSim needs TorchSim: pip install torch-sim-atomistic") from error


class SaVeNetTorchSim(ModelInterface):
    """This is a TorchSim model that gives the energy, the forces and the stress.

    A state's `total_charge` and `total_spin` (the multiplicity) are read as ASE's `info` is.

    Args:
        ckpt: a trained model or a list of them, as `load_model` takes it.
        device: by default a CUDA GPU if there is one, else the CPU.
        dtype: that of the states and results. Total energies are too large for float32.
        precision: that of the network, which `load_model` calls `dtype`.
        compute_stress: whether to give the stress.
        trusted: classes of your own that the model is built from.
        extrapolate: whether to answer outside what the model was trained on; see `load_model`.
    """

    def __init__(
        self,
        ckpt: Source | Sequence[Source],
        device: str | torch.device | None = None,
        dtype: torch.dtype = torch.float64,
        precision: str | torch.dtype | None = None,
        compute_stress: bool = True,
        trusted: Collection[type] = (),
        extrapolate: bool = False,
    ) -> None:
        super().__init__()
        self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._dtype = dtype
        self._compute_forces = True
        self._compute_stress = compute_stress
        self.predictor = load_model(ckpt, self._device, precision, trusted, extrapolate)
        if refusal := self.predictor.refusal(["energy", "forces"]):
            raise ValueError(refusal)

    def forward(self, state: Any, **options: Any) -> dict[str, Tensor]:
        names = ["energy", "forces"]
        if self._compute_stress:
            names.append("stress")
        frames = _frames(state)
        self._require_conditions(frames)
        results = self.predictor.predict(frames, names)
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

    def _require_conditions(self, frames: Sequence[Atoms]) -> None:
        """Refuse a state that lacks a charge or spin which varied in training.

        TorchSim drops `atoms.info` unless told not to, so no charge does not mean neutral.
        """
        for name, seen in self.predictor.description.conditions.items():
            if len(seen) > 1 and any(name not in state_of(each).as_info() for each in frames):
                key = "charge" if name == CHARGE else "spin"
                extra = f"total_{key}"
                raise ValueError(
                    f"the model knows the {name} {seen}, and this state has none; make it with "
                    f"torch_sim.io.atoms_to_state(..., system_extras_map={{{extra!r}: {key!r}}}), "
                    "where the second name is that in atoms.info"
                )


def _frames(state: Any) -> list[Atoms]:
    tensors = state.system_idx, state.atomic_numbers, state.positions, state.row_vector_cell
    system, numbers, positions, cells = (each.numpy(force=True) for each in tensors)
    pbc = np.broadcast_to(torch.as_tensor(state.pbc).numpy(force=True), (len(cells), 3))
    bounds = np.searchsorted(system, np.arange(len(cells) + 1))
    frames = [
        Atoms(numbers=numbers[a:b], positions=positions[a:b], cell=cell, pbc=periodic)
        for a, b, cell, periodic in zip(bounds[:-1], bounds[1:], cells, pbc, strict=True)
    ]
    for name, values in state.system_extras.items():
        if is_electronic(name):
            for atoms, value in zip(frames, values.tolist(), strict=True):
                atoms.info[name] = value
    return frames
