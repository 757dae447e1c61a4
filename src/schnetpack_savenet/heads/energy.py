"""This head gives the energy of a force field."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from schnetpack import properties
from torch import Tensor

from ..compiler import OnPairs, Pairs
from ..data.module import CachedDataModule
from ..io.database import ISOLATED
from .pooling import pairs_of
from .scalar import ScalarHead

# An atom counts as fully bound when its cutoff functions add up to this: one neighbour at half
# the cutoff, or more of them further away.
_BOUND = 0.5
# The scale is the typical force times this length in Å. With 3, a teacher's frames are fitted 5%
# worse in equal time.
_REACH = 1.0


class EnergyHead(ScalarHead):
    """This `ScalarHead` is scaled for forces, and gives a lone atom exactly its known energy.

    As an atom loses its last neighbours, its share passes smoothly to the energy of the isolated
    atom, if the data had one. Atomisation energies are then right without training on them.
    """

    isolated: Tensor  # (N_ELEMENTS,) the energies of isolated atoms
    has_isolated: Tensor  # (N_ELEMENTS,) which of them are known
    replayable_parts = ()
    is_local = True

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
        numbers, learned = inputs[properties.Z], self.scale * self.learned(inputs)
        pairs = pairs_of(inputs, self.cutoff)
        constants = [x.tensor if isinstance(x, OnPairs) else x for x in self.constants(inputs)]
        # A GPU must not be waited for. On a CPU, the adjustment is seldom needed.
        if not numbers.is_cpu or self.needs_adjusting(pairs, learned, *constants):
            learned = self.adjusted(pairs, learned, *constants)
        return self.references[numbers] + learned

    def excess(self, pairs: Pairs, s: Tensor, *constants: Tensor) -> Tensor:
        return self.adjusted(pairs, super().excess(pairs, s), *constants)

    def constants(self, inputs: dict[str, Tensor]) -> Sequence[Tensor | OnPairs]:
        """Return for each atom the excess of the isolated atom, and 1 where that is known."""
        is_known = self.has_isolated.to(self.references.dtype)
        tables = torch.stack([is_known * (self.isolated - self.references), is_known])
        return tables[:, inputs[properties.Z]].unbind()

    def needs_adjusting(self, pairs: Pairs, learned: Tensor, *constants: Tensor) -> bool:
        """Say whether `adjusted` might differ from `learned`."""
        return bool(self.has_isolated.any())

    def adjusted(self, pairs: Pairs, learned: Tensor, *constants: Tensor) -> Tensor:
        """Return each atom's energy above its reference, given what the network says of it."""
        free, is_known = constants
        neighbors = pairs.sum(0.5 + 0.5 * torch.cos(pairs.distances * (math.pi / self.cutoff)))
        return blend(learned, free, (1 - neighbors / _BOUND).clamp(min=0) ** 3 * is_known)


def blend(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    """Pass from `start` to `end`. At a weight of 1 nothing is left of `start`, however large."""
    return (1 - weight) * start + weight * end


def _typical_size(forces: Tensor) -> float:
    """Return the root mean square, which the huge forces of a few close contacts must not set."""
    sizes = forces[~forces.isnan()].abs().numpy()
    if not sizes.any():
        return 0.0
    limit = 10 * np.quantile(sizes[sizes > 0], 0.9)
    return float(np.sqrt(np.mean(sizes.clip(max=limit) ** 2)))
