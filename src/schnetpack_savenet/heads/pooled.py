"""This head looks at the molecule as a whole."""

import math

import torch
from schnetpack import properties
from torch import Tensor, nn

from ..compiler import full_precision
from ..keys import SCALARS
from ..perceptron import perceptron
from .pooling import max_per_structure, sum_per_structure
from .scalar import ScalarHead

_TYPICAL = 20  # atoms. It only sets the size of sums, and of the result, as training begins.


class PooledHead(ScalarHead):
    """This gives an intensive property from the mean, sum and maximum of the atoms' features.

    It suits what is no sum over atoms, such as a gap or the highest frequency. References and scale
    are fitted as in `ScalarHead`.
    """

    replayable_parts = ()
    reads_only_atoms = True

    def __init__(self, n_in: int, output_key: str, n_hidden: int | None = None) -> None:
        super().__init__(n_in, output_key, n_hidden, extensive=False)
        n_hidden = n_hidden or 2 * n_in
        self.model_outputs = [output_key]
        self.atomwise = nn.Sequential(nn.Linear(n_in, n_hidden), nn.SiLU())
        self.mlp = perceptron(3 * n_hidden, n_hidden, n_hidden, 1)

    def learned(self, inputs: dict[str, Tensor]) -> Tensor:
        """Return for each atom the number of its whole structure, so that their mean is that."""
        with full_precision(s := inputs[SCALARS]):
            features = self.atomwise(s)
            sums = sum_per_structure(inputs, features)
            means = sums / inputs[properties.n_atoms][:, None]
            pooled = torch.cat([means, sums / _TYPICAL, max_per_structure(inputs, features)], dim=1)
            values: Tensor = self.mlp(pooled)
        return values.squeeze(1).double()[inputs[properties.idx_m]] / math.sqrt(_TYPICAL)
