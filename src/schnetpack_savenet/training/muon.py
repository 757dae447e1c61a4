"""One optimiser applies Muon to the hidden matrices, and AdamW to the rest.

`torch.optim.Muon` works matrix by matrix in bfloat16, which most processors only emulate (50 times
slower than float32 on an AMD Zen 3). This one joins all matrices of a shape into one batch.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

# This quintic of Jordan et al. (2024) drives singular values to about 1 in a few steps.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
# Narrower matrices are maps from the radial basis or the frame, or to an output.
_MIN_SIDE = 32


def orthogonalize(matrices: Tensor, steps: int) -> Tensor:
    """Return matrices with the same singular vectors, and with singular values near 1.

    Args:
        matrices: (n, rows, columns).
        steps: the number of Newton-Schulz iterations.
    """
    a, b, c = _NEWTON_SCHULZ
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    x = matrices / norms.clamp(min=1e-20)
    wide = matrices.shape[1] <= matrices.shape[2]
    for _ in range(steps):
        gram = x @ x.mT if wide else x.mT @ x  # whichever is smaller
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        polynomial.diagonal(dim1=1, dim2=2).add_(a)
        x = polynomial @ x if wide else x @ polynomial
    return x


class Muon(torch.optim.Optimizer):
    """This optimiser scales Muon's updates so that one learning rate suits AdamW's as well.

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
        by_shape: dict[tuple[int, ...], list[Tensor]] = {}
        for name, parameter in params:
            hidden = name.endswith("weight") and "embedding" not in name and parameter.ndim == 2
            hidden = hidden and min(parameter.shape) >= _MIN_SIDE
            by_shape.setdefault(parameter.shape if hidden else (), []).append(parameter)
        groups = [{"params": group, "muon": bool(shape)} for shape, group in by_shape.items()]
        defaults = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "steps": steps}
        # With "fused", loading a state puts AdamW's step counts on the parameters' device.
        super().__init__(groups, defaults | {"fused": True})
        self.defaults["adam_momentum"] = adam_momentum

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            for group in self.param_groups:
                used = [p for p in group["params"] if p.grad is not None]
                if not used:
                    continue
                if group["muon"]:
                    self._muon(group, used)
                else:
                    self._adamw(group, used)
        return loss

    def _state(self, name: str, parameters: list[Tensor]) -> list[Tensor]:
        """Return the state `name` of each parameter, which starts at zero."""
        for parameter in parameters:
            if name not in self.state[parameter]:
                if name == "step":
                    initial = torch.zeros((), dtype=torch.float32, device=parameter.device)
                else:
                    initial = torch.zeros_like(parameter)
                self.state[parameter][name] = initial
        return [self.state[parameter][name] for parameter in parameters]

    def _muon(self, group: dict[str, Any], parameters: list[Any]) -> None:
        grads = [p.grad for p in parameters]
        velocities = self._state("velocity", parameters)
        torch._foreach_lerp_(velocities, grads, 1 - group["momentum"])
        lookahead = torch.stack(grads)
        torch._foreach_lerp_(lookahead.unbind(), velocities, group["momentum"])
        updates = orthogonalize(lookahead, group["steps"])
        # An orthogonal matrix has entries of 1 / sqrt(longer side); AdamW's updates are about 0.2.
        size = 0.2 * max(updates.shape[1:]) ** 0.5
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(parameters, updates.unbind(), alpha=-group["lr"] * size)

    def _adamw(self, group: dict[str, Any], parameters: list[Any]) -> None:
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            self._state("exp_avg", parameters),
            self._state("exp_avg_sq", parameters),
            [],
            self._state("step", parameters),
            fused=True,
            amsgrad=False,
            beta1=self.defaults["adam_momentum"],
            beta2=0.999,
            lr=group["lr"],
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
