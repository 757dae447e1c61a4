"""SaVeNet's layers: their weights, and what they compute with any back end's operators."""

from itertools import batched
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_N_WEIGHTS = 11  # of a layer


class Perceptron(nn.Module):
    """The weights of n_in -> C -> n_out, with SiLU between."""

    def __init__(self, n_in: int, n_channels: int, n_out: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(n_in, n_channels)
        self.out = nn.Linear(n_channels, n_out)

    def weights(self) -> tuple[Tensor, ...]:
        hidden, out = self.hidden, self.out
        return hidden.weight, hidden.bias, out.weight, out.bias


class Layer(nn.Module):
    """The weights of an interaction (Eq. 4 and 5) and of the atom-wise block (Eq. 6) after it."""

    def __init__(self, n_channels: int, n_rbf: int, vector_activation: bool, dropout: float):
        super().__init__()
        self.dropout = dropout
        self.message = Perceptron(n_channels, n_channels, 3 * n_channels)
        self.filter = nn.Linear(n_rbf, 3 * n_channels, bias=False)
        self.mix = nn.Linear(n_channels, n_channels, bias=False)
        self.gates = Perceptron(2 * n_channels, n_channels, 2 * n_channels)
        self.activation_bias = nn.Parameter(torch.zeros(n_channels)) if vector_activation else None

    def weights(self) -> tuple[Tensor | None, ...]:
        others = self.filter.weight, self.mix.weight, self.activation_bias
        return *self.message.weights(), *self.gates.weights(), *others


def run_layers(ops: Any, s: Any, v: Any, x: Any, *weights: Any, dropout: float = 0.0) -> Any:
    """The scalars and vectors after all layers, whose `weights` follow each other.

    `v` may be None for zeros. `x` is the first message MLP of `s`, or None to compute it.
    """
    for layer in batched(weights, _N_WEIGHTS):
        message, gating, (filter_weight, mix, bias) = layer[:4], layer[4:8], layer[8:]
        s, v = ops.interact(s, v, ops.perceptron(s, message) if x is None else x, filter_weight)
        invariants, s, u = ops.invariants(s, ops.linear(v, mix))
        gates, x = ops.perceptron(invariants, gating), None
        if dropout:
            # A gate multiplies all three components, so whole vectors are dropped.
            change, gate = gates.chunk(2, dim=1)
            gates = torch.cat([change, functional.dropout(gate, dropout)], dim=1)
        s, v = ops.update(s, v, u, gates, bias)
    return s, v
