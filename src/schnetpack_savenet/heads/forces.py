"""Forces and stress are derivatives of the energy."""

from collections.abc import Collection
from typing import Any

import torch
from schnetpack import properties
from torch import Tensor, nn

from ..compiler import full_precision
from ..protocols import Quantity
from .pooling import sum_per_structure

# The energy is differentiated by these. An offset is added to its pair's vector, so the two have
# the same gradient, and that gives the virial without straining anything.
LEAVES = (properties.R, properties.offsets)


def _leaves(with_stress: bool) -> list[str]:
    return list(LEAVES) if with_stress else [properties.R]


def signed_volumes(cells: Tensor) -> Tensor:
    """Return the determinants, (n, 3, 3) -> (n,). On a GPU, torch's would call a solver."""
    return (cells[:, 0] * torch.linalg.cross(cells[:, 1], cells[:, 2])).sum(dim=1)


def forces_and_stress(
    energy: Tensor, inputs: dict[str, Tensor], with_stress: bool, create_graph: bool = False
) -> dict[str, Tensor]:
    """Return forces (n_atoms, 3), and stress (n_structures, 3, 3), which is 0 without a volume."""
    leaves = [inputs[key] for key in _leaves(with_stress)]
    with full_precision(energy):
        by_position, *by_pair = torch.autograd.grad(energy.sum(), leaves, create_graph=create_graph)
    results = {properties.forces: -by_position}
    if with_stress:
        results[properties.stress] = stress_of(inputs, by_pair[0])
    return results


def stress_of(inputs: dict[str, Tensor], by_pair: Tensor) -> Tensor:
    """Return the stress, given the energy's gradient by the pair vectors."""
    products = inputs[properties.Rij].detach().double()[:, :, None] * by_pair[:, None]
    # The sum goes by atom first, since a GPU is slow where all pairs add to the same place.
    by_atom = products.new_zeros(len(inputs[properties.Z]), 3, 3)
    virial = sum_per_structure(inputs, by_atom.index_add(0, inputs[properties.idx_i], products))
    volume = signed_volumes(inputs[properties.cell].double()).abs()[:, None, None]
    return (virial + virial.mT) / 2 / volume.where(volume > 0, torch.inf)


class ForceHead(nn.Module):
    """Unlike SchNetPack's `Forces`, it needs no `Strain`, and is right for left-handed cells."""

    replayable_parts = ()

    def __init__(self, energy_key: str = properties.energy, stress: bool = False) -> None:
        """It differentiates the output `energy_key`, and with `stress` by the strain too."""
        super().__init__()
        self.energy_key, self.stress = energy_key, stress

    @property
    def model_outputs(self) -> list[str]:
        return [properties.forces, properties.stress] if self.stress else [properties.forces]

    @property
    def required_derivatives(self) -> list[str]:
        return _leaves(self.stress)

    @property
    def quantities(self) -> list[Quantity]:
        return [Quantity(name, derivative_of=self.energy_key) for name in self.model_outputs]

    def settings_for(self, wanted: Collection[str]) -> dict[str, Any] | None:
        self.stress = properties.stress in wanted
        return {"stress": self.stress} if self.stress or properties.forces in wanted else None

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return inputs | forces_and_stress(
            inputs[self.energy_key], inputs, self.stress, self.training
        )
