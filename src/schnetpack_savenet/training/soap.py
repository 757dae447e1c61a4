"""SOAP (Vyas et al. 2024) runs Adam in the eigenbases of a matrix's gradients.

The covariance of the gradients is taken to be a Kronecker product, of one factor for the rows and
one for the columns. Each factor is estimated from gradients that the other has whitened, as in
KL-Shampoo (Lin et al. 2025). Unlike in those papers, the second moment is that of the momentum,
which saves rotating the gradient too, and every update has the same norm, as Muon's has.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .matrices import MatrixOptimizer, normalized

_FACTOR_DECAY, _SQUARE_DECAY = 0.95, 0.9
# A factor has a trace of 1. With this added to its eigenvalues, float64 can square its condition.
_DAMPING = 1e-6
_FIRST_STEPS = 20  # The bases are refined in each of these.
_SIZE = 0.9  # This is the mean singular value of Muon's updates, whose rates then suit these.
_SIDES = "rows", "columns"


def refined(factors: Tensor, bases: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Take a step of orthogonal iteration towards the eigenvectors of `factors`, (n, m, m).

    The QR step goes by Cholesky's method, which is one call for a whole batch on any device.

    Returns:
        The new bases, with a vector in each column; estimates of their eigenvalues, in falling
        order; and for each vector, the number of the old one that it follows from.
    """
    bases = bases.double()
    images = torch.baddbmm(bases, factors.double(), bases, beta=_DAMPING)
    values, order = (images * bases).sum(dim=1).sort(dim=1, descending=True, stable=True)
    images = images.take_along_dim(order[:, None], dim=2)
    triangles, _ = torch.linalg.cholesky_ex(images.mT @ images, upper=True)
    bases = torch.linalg.solve_triangular(triangles, images, upper=True, left=False)
    return bases.to(factors.dtype).contiguous(), values.to(factors.dtype), order


class Soap(MatrixOptimizer):
    """This applies SOAP to the hidden matrices, and AdamW to the rest.

    Args:
        params: the parameters with their names, which help to tell the hidden matrices.
        lr: the learning rate.
        weight_decay: that of the hidden matrices. The other parameters have none.
        momentum: that of the hidden matrices.
        interval: the number of steps after which the eigenbases are refined.
        adam_momentum: that of the other parameters.
    """

    def __init__(
        self,
        params: Iterable[tuple[str, Tensor]],
        lr: float = 2e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        interval: int = 10,
        adam_momentum: float = 0.9,
    ) -> None:
        if interval < 1:
            raise ValueError(f"interval is {interval}, expected 1 or more")
        settings = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, adam_momentum, interval=interval, **settings)

    def _directions(self, group: dict[str, Any], grads: Tensor, lookahead: Tensor) -> Tensor:
        state = self.state[group["params"][0]]  # The first matrix keeps the state of the batch.
        if "count" not in state:
            state |= _initial(grads)
        count = state["count"] = state["count"] + 1
        _observe(state, grads, weight=max(1 - _FACTOR_DECAY, 1 / count))
        if count <= _FIRST_STEPS or count % group["interval"] == 0:
            _refine(state)

        left, right = state["rows_basis"], state["columns_basis"]
        rotated = normalized(left.mT @ lookahead @ right)
        state["squares"].lerp_(rotated.square(), max(1 - _SQUARE_DECAY, 1 / count))
        rotated /= state["squares"].sqrt().add_(1e-8)
        size = _SIZE * min(grads.shape[1:]) ** 0.5
        return (left @ normalized(rotated).mul_(size)) @ right.mT


def _initial(grads: Tensor) -> dict[str, Any]:
    state: dict[str, Any] = {"count": 0, "squares": torch.zeros_like(grads)}
    for side, size in zip(_SIDES, grads.shape[1:], strict=True):
        state[f"{side}_factor"] = grads.new_zeros(len(grads), size, size)
        state[f"{side}_scales"] = grads.new_ones(len(grads), size)
        state[f"{side}_basis"] = state[f"{side}_scales"].diag_embed()
    return state


def _observe(state: dict[str, Any], grads: Tensor, weight: float) -> None:
    """Move each side's factor towards the covariance of gradients that the other has whitened."""
    for side, other, matrices in zip(_SIDES, _SIDES[::-1], (grads, grads.mT), strict=True):
        whitened = (matrices @ state[f"{other}_basis"]).mul_(state[f"{other}_scales"][:, None])
        whitened = normalized(whitened)
        state[f"{side}_factor"].baddbmm_(whitened, whitened.mT, beta=1 - weight, alpha=weight)


def _refine(state: dict[str, Any]) -> None:
    for axis, side in enumerate(_SIDES, start=1):
        basis, values, order = refined(state[f"{side}_factor"], state[f"{side}_basis"])
        state[f"{side}_basis"], state[f"{side}_scales"] = basis, values.rsqrt()
        state["squares"] = state["squares"].take_along_dim(order.unsqueeze(3 - axis), dim=axis)
