"""Forces and stress as derivatives of the energy."""

import torch
from schnetpack import properties
from torch import Tensor, nn

from ..ops.precision import full_precision

# What the energy is differentiated by. An offset is added to its pair's vector, so the two have
# the same gradient, and that gives the virial without straining anything.
LEAVES = (properties.R, properties.offsets)


def signed_volumes(cells: Tensor) -> Tensor:
    """(n, 3, 3) -> (n,). On a GPU, `torch.linalg.det` would call a solver library."""
    return (cells[:, 0] * torch.linalg.cross(cells[:, 1], cells[:, 2])).sum(dim=1)


def forces_and_stress(
    energy: Tensor, inputs: dict[str, Tensor], with_stress: bool, create_graph: bool = False
) -> dict[str, Tensor]:
    """Forces (n_atoms, 3), and stress (n_structures, 3, 3), which is 0 without a cell volume."""
    leaves = [inputs[key] for key in LEAVES[: 1 + with_stress]]
    with full_precision(energy):
        by_position, *by_pair = torch.autograd.grad(energy.sum(), leaves, create_graph=create_graph)
    results = {properties.forces: -by_position}
    if with_stress:
        products = inputs[properties.Rij].detach().double()[:, :, None] * by_pair[0][:, None]
        structure = inputs[properties.idx_m][inputs[properties.idx_i]]
        virial = products.new_zeros(len(energy), 3, 3).index_add(0, structure, products)
        volume = signed_volumes(inputs[properties.cell].double()).abs()[:, None, None]
        results[properties.stress] = (virial + virial.mT) / 2 / volume.where(volume > 0, torch.inf)
    return results


class ForceHead(nn.Module):
    """Unlike SchNetPack's `Forces`, it needs no `Strain`, and is right for left-handed cells."""

    def __init__(self, energy_key: str = properties.energy, stress: bool = False) -> None:
        super().__init__()
        self.energy_key, self.stress = energy_key, stress
        self.model_outputs = [properties.forces, properties.stress][: 1 + stress]
        self.required_derivatives = list(LEAVES[: 1 + stress])

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return inputs | forces_and_stress(
            inputs[self.energy_key], inputs, self.stress, self.training
        )
