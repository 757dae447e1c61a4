"""Targets that the data may have on all structures, on some, or on none."""

import copy
from collections.abc import Collection, Sequence
from typing import Any

import torch
from schnetpack import properties
from schnetpack.task import ModelOutput
from torch import Tensor, nn
from torchmetrics import MeanAbsoluteError

from ..heads.dipole import DipoleHead
from ..heads.energy import EnergyHead
from ..heads.forces import ForceHead
from ..io.labels import weight_key


def sizes_key(name: str) -> str:
    """Where the task leaves the sizes of the structures that have the label `name`."""
    return f"{name}{properties.n_atoms}"


class Target(ModelOutput):
    """A property that is trained if the data has it, by the mean length of its error.

    The length of a vector's or tensor's error, unlike the sum over its components, does not depend
    on how the structure is turned.
    """

    def __init__(self, name: str, loss_weight: float = 1.0, per_atom: bool = False) -> None:
        """`per_atom` divides each structure's error by its number of atoms."""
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


def trainable(outputs: Sequence[Any], labels: Collection[str]) -> list[Any]:
    """`outputs` without the `Target`s that have no labels or no weight."""
    kept = [o for o in outputs if not isinstance(o, Target) or (o.name in labels and o.loss_weight)]
    if not kept:
        raise ValueError(
            f"the data has {', '.join(labels)}, and none of {', '.join(o.name for o in outputs)}"
        )
    return kept


def drop_idle_heads(model: Any, architecture: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """Leave `model` the heads that the outputs `names` need, and return its new architecture."""
    architecture = copy.deepcopy(architecture)
    derivatives = names & {properties.forces, properties.stress}
    heads, configs = [], []
    for head, config in zip(model.output_modules, architecture["output_modules"], strict=True):
        if isinstance(head, ForceHead):
            config["stress"] = properties.stress in names
            head, needed = ForceHead(head.energy_key, config["stress"]), bool(derivatives)
        elif isinstance(head, EnergyHead):
            needed = bool(derivatives) or head.output_key in names
        else:
            needed = not isinstance(head, DipoleHead) or head.output_key in names
        if needed:
            heads.append(head)
            configs.append(config)
    model.output_modules, architecture["output_modules"] = nn.ModuleList(heads), configs
    model.required_derivatives = None
    model.collect_derivatives()
    model.collect_outputs()
    return architecture
