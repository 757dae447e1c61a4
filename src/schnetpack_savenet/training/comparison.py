"""Predictions and labels of one batch, lined up for the loss and the metrics."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from schnetpack import properties
from schnetpack.atomistic import Forces

from ..data.cache import Batch
from ..data.dataset import label_key
from ..inference.structures import narrow
from .targets import sizes_key


@dataclass(frozen=True)
class Comparison:
    targets: Mapping[str, str]  # the label that each output is trained on
    incomplete: Collection[str]  # the labels that some structures lack

    def __call__(self, model: Any, batch: Batch, as_served: bool) -> tuple[Batch, Batch]:
        """Both in float64, and only where there is a label.

        `as_served` compares what a user would get with the database's own labels, offsets included.
        """
        labels = {name: batch[name] for name in self.targets.values()}
        if as_served:
            labels = {name: batch.get(label_key(name), label) for name, label in labels.items()}
        predicted = _predict(model, batch, as_served)

        for name, label in self.targets.items():
            if labels[label].numel() != predicted[name].numel():
                raise ValueError(
                    f"the model gives {name!r} the shape {tuple(predicted[name].shape)}, "
                    f"but the batch's {label!r} has {tuple(labels[label].shape)}"
                )
            values, sizes = labels[label].view_as(predicted[name]), batch[properties.n_atoms]
            if label in self.incomplete:
                present = ~values.reshape(len(values), -1)[:, 0].isnan()
                sizes = sizes[present] if len(present) == len(sizes) else sizes
                predicted[name], values = predicted[name][present], values[present]
            predicted[name], labels[label] = predicted[name].double(), values
            labels[sizes_key(label)] = sizes
        if "considered_atoms" in batch:  # for SchNetPack's constraints
            labels["considered_atoms"] = batch["considered_atoms"]
        return predicted, labels


def _predict(model: Any, batch: Batch, postprocess: bool) -> Batch:
    model.do_postprocessing = postprocess
    predicted: Batch = model(narrow(batch, next(model.parameters()).dtype))
    model.do_postprocessing = True
    for head in model.output_modules:
        if isinstance(head, Forces) and head.calc_stress:  # it divides by a signed volume
            handedness = torch.linalg.det(batch[properties.cell]).sign()[:, None, None]
            predicted[head.stress_key] = predicted[head.stress_key] * handedness
    return predicted
