"""This head gives the energy of a force field."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from schnetpack import properties
from schnetpack.nn import cosine_cutoff
from torch import Tensor

from ..data.module import CachedDataModule
from ..io.database import ISOLATED
from .scalar import ScalarHead

# An atom counts as fully bound when its cutoff functions add up to this: one neighbour at half
# the cutoff, or more of them further away.
_BOUND = 0.5
# The scale is the typical force times this length. A generous one keeps the network's activations
# small, where they are smooth: on ethanol, 3 Å gave 6% less force error than 1 Å.
_REACH = 3.0


class EnergyHead(ScalarHead):
    """This `ScalarHead` is scaled for forces, and gives a lone atom exactly its known energy.

    As an atom loses its last neighbours, its share passes smoothly to the energy of the isolated
    atom, if the data had one. Atomisation energies are then right without training on them.
    """

    isolated: Tensor  # (N_ELEMENTS,) the energies of isolated atoms
    has_isolated: Tensor  # (N_ELEMENTS,) which of them are known
    replayable_parts = ()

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
        self.register_buffer("has_isolated", torch.zeros_like(self.references, dtype=torch.bool))

    def settings_for(self, wanted: Collection[str]) -> dict[str, Any] | None:
        return {} if self.output_key in wanted else None

    def datamodule(self, data: CachedDataModule) -> None:
        database = data.database
        if self.output_key in database.load_properties:
            super().datamodule(data)
            for number in database.metadata.get(ISOLATED, []):
                self.isolated[number] = database.atomrefs[self.output_key][number]
                self.has_isolated[number] = True
        if properties.forces in database.load_properties:
            parts = [batch[properties.forces] for batch in data.scan([properties.forces])]
            if (typical := _typical_size(torch.cat(parts))) > 1e-3:
                self.scale.fill_(_REACH * typical)

    def shares(self, inputs: dict[str, Tensor]) -> Tensor:
        shares = super().shares(inputs)
        if shares.is_cpu and not self.has_isolated.any():
            return shares
        envelope = cosine_cutoff(
            torch.linalg.vector_norm(inputs[properties.Rij], dim=1), self.cutoff
        )
        neighbors = envelope.new_zeros(len(shares)).index_add(0, inputs[properties.idx_i], envelope)
        numbers = inputs[properties.Z]
        free = (1 - neighbors / _BOUND).clamp(min=0).pow(3) * self.has_isolated[numbers]
        # A caller that casts the whole model to float32 casts these buffers too.
        return shares.lerp(self.isolated[numbers].double(), free.double())


def _typical_size(forces: Tensor) -> float:
    """Return the root mean square, which the huge forces of a few close contacts must not set."""
    sizes = forces[~forces.isnan()].abs().numpy()
    if not sizes.any():
        return 0.0
    limit = 10 * np.quantile(sizes[sizes > 0], 0.9)
    return float(np.sqrt(np.mean(sizes.clip(max=limit) ** 2)))
