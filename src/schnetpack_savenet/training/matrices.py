"""These optimisers whiten the updates of the hidden matrices, and apply AdamW to the rest.

All matrices of a shape are one batch. Their updates are scaled so that one learning rate suits
AdamW's as well.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

# Narrower matrices are maps from the radial basis or the frame, or to an output.
_MIN_SIDE = 32


def normalized(matrices: Tensor) -> Tensor:
    """Return each of the matrices (n, rows, columns) over its Frobenius norm."""
    norms: Tensor = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    return matrices / norms.clamp(min=1e-20)


class MatrixOptimizer(torch.optim.Optimizer, ABC):
    """A subclass says in which direction the hidden matrices move.

    Args:
        params: the parameters with their names, which help to tell the hidden matrices.
        adam_momentum: that of the other parameters, which have no weight decay.
        defaults: `lr`, `weight_decay`, `momentum`, and the subclass's own settings.
    """

    def __init__(
        self, params: Iterable[tuple[str, Tensor]], adam_momentum: float, **defaults: float
    ) -> None:
        by_shape: dict[tuple[int, ...], list[Tensor]] = {}
        for name, parameter in params:
            hidden = name.endswith("weight") and "embedding" not in name and parameter.ndim == 2
            hidden = hidden and min(parameter.shape) >= _MIN_SIDE
            by_shape.setdefault(parameter.shape if hidden else (), []).append(parameter)
        # In a checkpoint, the key "muon" marks a group of hidden matrices, for any subclass.
        groups = [{"params": group, "muon": bool(shape)} for shape, group in by_shape.items()]
        # With "fused", loading a state puts AdamW's step counts on the parameters' device.
        super().__init__(groups, defaults | {"fused": True})
        self.defaults["adam_momentum"] = adam_momentum
        self._settings = set(defaults)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_settings": self._settings}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if any(not self._settings <= group.keys() for group in state_dict["param_groups"]):
            raise ValueError(
                f"the checkpoint is of another optimiser than {type(self).__name__}; give its "
                "task.optimizer_cls, or fine-tune it with task.pretrained"
            )
        super().load_state_dict(state_dict)

    @abstractmethod
    def _directions(self, group: dict[str, Any], grads: Tensor, lookahead: Tensor) -> Tensor:
        """Return the group's updates, about as large as orthogonal matrices.

        `grads` and Nesterov's `lookahead` have the shape (n_matrices, rows, columns).
        """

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
                    self._move_matrices(group, used)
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

    def _move_matrices(self, group: dict[str, Any], used: list[Any]) -> None:
        """The batch always has the whole group, but only the `used` matrices move."""
        parameters, momentum = group["params"], group["momentum"]
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        velocities = self._state("velocity", parameters)
        torch._foreach_lerp_(velocities, grads, 1 - momentum)
        stacked = torch.stack(grads)
        lookahead = torch.stack(velocities).lerp_(stacked, 1 - momentum)
        directions = self._directions(group, stacked, lookahead)
        updates = [x for x, p in zip(directions, parameters, strict=True) if p.grad is not None]
        # An orthogonal matrix has entries of 1 / sqrt(longer side); AdamW's updates are about 0.2.
        size = 0.2 * max(directions.shape[1:]) ** 0.5
        torch._foreach_mul_(used, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(used, updates, alpha=-group["lr"] * size)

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
