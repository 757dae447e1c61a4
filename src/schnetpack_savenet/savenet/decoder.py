"""The paper's decoder for vectors is a stack of atom-wise blocks."""

import torch
from torch import Tensor, nn

from ..perceptron import perceptron
from .layer import NORM_EPSILON, atomwise


class _Block(nn.Module):
    """This is Eq. 6. It may change the number of channels, and so is not residual."""

    def __init__(self, n_in: int, n_hidden: int, n_out: int) -> None:
        super().__init__()
        self.mix = nn.Linear(n_in, n_out, bias=False)
        self.mlp = perceptron(n_in + n_out, n_hidden, 2 * n_out)
        self.activation_bias = nn.Parameter(torch.zeros(n_out))

    def forward(self, s: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        return atomwise(s, self.mix(v), self.mlp, self.activation_bias, NORM_EPSILON)


class VectorDecoder(nn.Module):
    """Two blocks lead down to one channel, whose scalar then scales its vector."""

    def __init__(self, n_in: int, n_hidden: int) -> None:
        super().__init__()
        self.first = _Block(n_in, n_hidden, n_in)
        self.second = _Block(n_in, n_hidden, 1)

    def forward(self, s: Tensor, v: Tensor) -> Tensor:
        """Map scalars (n_atoms, C) and vectors (n_atoms, 3, C) to one vector for each atom."""
        s, v = self.second(*self.first(s, v))
        return s * v.squeeze(2)
