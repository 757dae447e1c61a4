"""The predictions and labels of a batch are lined up here, for the loss and the metrics."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import torch
from schnetpack import properties
from schnetpack.model import NeuralNetworkPotential

from ..data.cache import Batch
from ..data.dataset import FILLER, label_key
from ..heads.forces import signed_volumes
from ..heads.stock import all_quantities
from ..inference.structures import cast_batch
from ..io.bonds import HYDROGENS
from ..io.electronic import lowest_multiplicity
from ..io.labels import weight_key
from .targets import sizes_key


@dataclass(frozen=True)
class Comparison:
    """This runs a model on a batch, and pairs each output with the labels that the batch has."""

    targets: Mapping[str, str]  # the label that each output is trained on
    incomplete: Collection[str]  # the labels that some structures lack
    conditions: Collection[str] = ()  # that the model takes, whether or not the data states them

    def select(self, batch: Batch) -> Batch:
        """Add to `batch` the structures and atoms that count for each label, unless all do.

        They are found on the host, before the transfer: a mask would make it wait for the GPU.
        """
        n_atoms = batch[properties.n_atoms]
        if self.conditions:
            # Unless the data say otherwise, a structure is neutral and in its lowest multiplicity.
            each_atom = batch[properties.Z] + batch.get(HYDROGENS, 0)
            protons = batch[properties.idx_m].bincount(each_atom.double())
            charges = batch.setdefault(properties.total_charge, torch.zeros_like(protons))
            batch.setdefault(properties.spin_multiplicity, lowest_multiplicity(protons, charges))
        for label in self.targets.values():
            if label in self.incomplete or FILLER in batch:
                is_counted = torch.ones(len(n_atoms), dtype=torch.bool)
                if FILLER in batch:
                    is_counted[-1] = False
                atom_is_counted = is_counted[batch[properties.idx_m]]
                if label in self.incomplete:
                    is_known = ~batch[label].reshape(len(batch[label]), -1)[:, 0].isnan()
                    if len(is_known) == len(n_atoms):
                        is_counted &= is_known
                        is_known = is_known[batch[properties.idx_m]]
                    atom_is_counted &= is_known
                batch[_structures_key(label)] = is_counted.nonzero()[:, 0]
                batch[_atoms_key(label)] = atom_is_counted.nonzero()[:, 0]
        return batch

    def __call__(
        self,
        model: NeuralNetworkPotential,
        batch: Batch,
        as_served: bool,
        run: Callable[[Batch], Batch] | None = None,
    ) -> tuple[Batch, Batch]:
        """Return the predictions and the labels in float64, for the rows that `select` chose.

        `as_served` compares what a user would get with the database's own labels, offsets included.
        `run` stands in for calling `model`.
        """
        labels = {name: batch[name] for name in self.targets.values()}
        if as_served:
            labels = {name: batch.get(label_key(name), label) for name, label in labels.items()}
        predicted = _predict(model, run or model, batch, as_served)

        for name, label in self.targets.items():
            if labels[label].numel() != predicted[name].numel():
                raise ValueError(
                    f"the model gives {name!r} the shape {tuple(predicted[name].shape)}, "
                    f"but the batch's {label!r} has {tuple(labels[label].shape)}"
                )
            values = labels[label].view_as(predicted[name])
            sizes = batch[properties.n_atoms]
            weights = batch.get(weight_key(label))
            if (structures := batch.get(_structures_key(label))) is not None:
                rows = structures if len(values) == len(sizes) else batch[_atoms_key(label)]
                predicted[name] = predicted[name][rows]
                values = values[rows]
                sizes = sizes[structures]
                weights = None if weights is None else weights[rows]
            if weights is not None:
                labels[weight_key(label)] = weights
            predicted[name] = predicted[name].double()
            labels[label] = values
            labels[sizes_key(label)] = sizes
        if "considered_atoms" in batch:  # for SchNetPack's constraints
            labels["considered_atoms"] = batch["considered_atoms"]
        return predicted, labels


def _structures_key(label: str) -> str:
    return f"_structures_with_{label}"


def _atoms_key(label: str) -> str:
    return f"_atoms_with_{label}"


def _predict(
    model: NeuralNetworkPotential, run: Callable[[Batch], Batch], batch: Batch, postprocess: bool
) -> Batch:
    model.do_postprocessing = postprocess
    predicted = run(cast_batch(batch, next(model.parameters()).dtype))
    model.do_postprocessing = True
    for quantity in all_quantities(model):
        if quantity.follows_handedness:
            handedness = signed_volumes(batch[properties.cell]).sign()[:, None, None]
            predicted[quantity.key] = predicted[quantity.key] * handedness
    return predicted
