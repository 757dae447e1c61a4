"""The data may have labels for a target on all structures, on some, or on none."""

import copy
from collections.abc import Collection, Sequence
from typing import Any

import torch
from schnetpack import properties
from schnetpack.model import NeuralNetworkPotential
from schnetpack.task import ModelOutput
from torch import Tensor
from torchmetrics import MeanAbsoluteError

from ..heads.stock import quantities_of, replace_heads
from ..io.labels import weight_key
from ..protocols import OptionalHead, follows


def sizes_key(name: str) -> str:
    """Return where the task leaves the sizes of the structures that have the label `name`."""
    return f"{name}{properties.n_atoms}"


class Target(ModelOutput):
    """This property is trained if the data have it, by the mean length of its error.

    The length of a vector's or tensor's error, unlike the sum over its components, does not depend
    on how the structure is turned.

    Args:
        name: that of the model's output, and of its label.
        loss_weight: the factor on this part of the loss.
        per_atom: whether to divide each structure's error by its number of atoms.
    """

    def __init__(self, name: str, loss_weight: float = 1.0, per_atom: bool = False) -> None:
        super().__init__(name, loss_weight=loss_weight, metrics={"mae": MeanAbsoluteError()})
        self.per_atom = per_atom

    def calculate_loss(self, pred: dict[str, Tensor], target: dict[str, Tensor]) -> Tensor:
        error = pred[self.name] - target[self.name]
        lengths = torch.linalg.vector_norm(error.unsqueeze(-1).flatten(1), dim=1)
        if self.per_atom:
            lengths = lengths / target[sizes_key(self.name)]
        if (weights := target.get(weight_key(self.name))) is not None:
            lengths = lengths * weights
        return self.loss_weight * lengths.mean()


def trainable(outputs: Sequence[ModelOutput], labels: Collection[str]) -> list[ModelOutput]:
    """Return `outputs` without the `Target`s that have no labels or no weight."""
    kept = []
    for output in outputs:
        if not isinstance(output, Target) or (output.name in labels and output.loss_weight):
            kept.append(output)
    if not kept:
        raise ValueError(
            f"the data has {', '.join(labels)}, and none of {', '.join(o.name for o in outputs)}"
        )
    return kept


def drop_idle_heads(
    model: NeuralNetworkPotential, architecture: dict[str, Any], names: set[str]
) -> dict[str, Any]:
    """Leave `model` the heads that the outputs `names` need, and return its new architecture."""
    architecture = copy.deepcopy(architecture)
    wanted = set(names)
    heads, configs = [], []
    # A head may need those before it, as forces need the energy.
    for head, config in zip(
        model.output_modules[::-1], architecture["output_modules"][::-1], strict=True
    ):
        settings = head.settings_for(wanted) if follows(head, OptionalHead) else {}
        if settings is not None:
            wanted |= {each.derivative_of for each in quantities_of(head) if each.derivative_of}
            heads.append(head)
            configs.append(config | settings)
    replace_heads(model, heads[::-1])
    return architecture | {"output_modules": configs[::-1]}
