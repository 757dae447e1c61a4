"""Muon moves each hidden matrix along the orthogonal matrix that is nearest to its momentum.

`torch.optim.Muon` works matrix by matrix in bfloat16, which most processors only emulate (50 times
slower than float32 on an AMD Zen 3). This one joins all matrices of a shape into one batch.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .matrices import MatrixOptimizer, normalized

# This quintic of Jordan et al. (2024) drives singular values to about 1 in a few steps.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def orthogonalize(matrices: Tensor, steps: int) -> Tensor:
    """Return matrices with the same singular vectors, and with singular values near 1.

    Args:
        matrices: (n, rows, columns).
        steps: the number of Newton-Schulz iterations.
    """
    a, b, c = _NEWTON_SCHULZ
    x = normalized(matrices)
    wide = matrices.shape[1] <= matrices.shape[2]
    for _ in range(steps):
        gram = x @ x.mT if wide else x.mT @ x  # whichever is smaller
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        polynomial.diagonal(dim1=1, dim2=2).add_(a)
        x = polynomial @ x if wide else x @ polynomial
    return x


class Muon(MatrixOptimizer):
    """This applies Muon to the hidden matrices, and AdamW to the rest.

    Args:
        params: the parameters with their names, which help to tell the hidden matrices.
        lr: the learning rate.
        weight_decay: that of the hidden matrices. The other parameters have none.
        momentum: that of the hidden matrices.
        steps: the number of Newton-Schulz iterations in each update.
        adam_momentum: that of the other parameters.
    """

    def __init__(
        self,
        params: Iterable[tuple[str, Tensor]],
        lr: float = 2e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        steps: int = 5,
        adam_momentum: float = 0.9,
    ) -> None:
        super().__init__(
            params, adam_momentum, lr=lr, weight_decay=weight_decay, momentum=momentum, steps=steps
        )

    def _directions(self, group: dict[str, Any], grads: Tensor, lookahead: Tensor) -> Tensor:
        return orthogonalize(lookahead, group["steps"])
