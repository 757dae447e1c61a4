"""This head looks at the molecule as a whole."""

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

    def __init__(self, n_in: int, output_key: str, n_hidden: int | None = None) -> None:
        super().__init__(n_in, output_key, n_hidden, extensive=False)
        n_hidden = n_hidden or 2 * n_in
        self.model_outputs = [output_key]
        self.atomwise = nn.Sequential(nn.Linear(n_in, n_hidden), nn.SiLU())
        self.mlp = perceptron(3 * n_hidden, n_hidden, n_hidden, 1)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        n_atoms = inputs[properties.n_atoms]
        with full_precision(s := inputs[SCALARS]):
            features = self.atomwise(s)
            sums = sum_per_structure(inputs, features)
            pooled = [sums / n_atoms[:, None], sums / _TYPICAL, max_per_structure(inputs, features)]
            learned = self.mlp(torch.cat(pooled, dim=1)).squeeze(1).double()
        reference = sum_per_structure(inputs, self.references[inputs[properties.Z]]) / n_atoms
        inputs[self.output_key] = reference + self.scale * learned / _TYPICAL**0.5
        return inputs
