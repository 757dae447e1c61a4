"""The energy of a force field."""

from typing import Any

import torch
from schnetpack import properties
from schnetpack.nn import cosine_cutoff
from torch import Tensor

from ..data.importing.writer import ISOLATED
from .scalar import ScalarHead

# The sum of an atom's cutoff functions at which it counts as fully bound: one neighbour at half
# the cutoff, or more of them further away.
_BOUND = 0.5
# The scale is the typical force times this length. A generous one keeps the network's activations
# small, where they are smooth: on ethanol, 3 Å gave 6% less force error than 1 Å.
_REACH = 3.0


class EnergyHead(ScalarHead):
    """A `ScalarHead` scaled for forces, which gives a lone atom exactly its known energy.

    As an atom loses its last neighbours, its share passes smoothly to the energy of the isolated
    atom, if the data had one. Atomisation energies are then right without training on them.
    """

    isolated: Tensor  # by element; 0 where unknown

    def __init__(
        self,
        n_in: int,
        cutoff: float,
        output_key: str = properties.energy,
        n_hidden: int | None = None,
    ) -> None:
        super().__init__(n_in, output_key, n_hidden)
        self.cutoff = cutoff
        self.register_buffer("isolated", torch.zeros_like(self.references))

    def datamodule(self, data: Any) -> None:
        database = data.database
        if self.output_key in database.load_properties:
            super().datamodule(data)
            for number in database.metadata.get(ISOLATED, []):
                self.isolated[number] = database.atomrefs[self.output_key][number]
        if properties.forces in database.load_properties:
            parts = [batch[properties.forces] for batch in data.scan([properties.forces])]
            if (typical := float(torch.cat(parts).square().nanmean().sqrt())) > 1e-3:
                self.scale.fill_(_REACH * typical)

    def shares(self, inputs: dict[str, Tensor]) -> Tensor:
        shares = super().shares(inputs)
        if shares.is_cpu and not self.isolated.any():
            return shares
        envelope = cosine_cutoff(
            torch.linalg.vector_norm(inputs[properties.Rij], dim=1), self.cutoff
        )
        neighbors = envelope.new_zeros(len(shares)).index_add(0, inputs[properties.idx_i], envelope)
        isolated = self.isolated[inputs[properties.Z]]
        free = (1 - neighbors / _BOUND).clamp(min=0).pow(3) * (isolated != 0)
        return shares.lerp(isolated, free.double())
