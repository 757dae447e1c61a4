"""A model file records the data that the model was trained on. That record is made here."""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from ase.data import chemical_symbols
from schnetpack import properties
from schnetpack.model import NeuralNetworkPotential

from ..data.dataset import Partition
from ..data.module import CachedDataModule
from ..heads.stock import all_quantities
from ..inference.model_file import Description
from ..io.database import ISOLATED, NO_GEOMETRY
from ..io.labels import ENERGY
from ..io.limits import N_ELEMENTS
from ..protocols import AdaptsToData, DataSummary, follows, needs_of
from .zero_of_energy import labelled_formulas, zero_of_energy

log = logging.getLogger(__name__)


def describe(
    model: NeuralNetworkPotential,
    architecture: dict[str, Any],
    targets: Mapping[str, str],
    data: CachedDataModule,
) -> Description:
    """Return what the model file says about `model` and its training data.

    Args:
        model: the model that is about to be trained.
        architecture: the config that it was built from.
        targets: for each of its outputs, the label that it is trained on.
        data: the data of the run.
    """
    database = data.database
    elements = _values(data.train_dataset, properties.Z)
    if elements[-1] >= N_ELEMENTS:
        raise ValueError(
            f"{data.datapath} has element {elements[-1]}; the limit is {N_ELEMENTS - 1}"
        )
    held_out = set(_values(data.val_dataset, properties.Z))
    held_out.update(_values(data.test_dataset, properties.Z))
    if unseen := sorted(held_out - set(elements)):
        log.warning(
            "%s occurs in the validation or test set, but not in the training set. Those "
            "structures count in the errors, and the calculator will refuse them.",
            ", ".join(chemical_symbols[number] for number in unseen),
        )

    conditions = conditions_in(data)
    varied = [name for name, values in conditions.items() if len(values) > 1]
    if varied and not getattr(model.representation, "electronic_embeddings", None):
        log.warning(
            "The %s varies in the data, but the representation has no electronic embedding to see "
            "it: one geometry will have one energy.",
            " and ".join(varied),
        )

    units = {name: database.units.get(label) for name, label in targets.items()}
    for quantity in all_quantities(model):
        energy = quantity.derivative_of
        if energy and energy not in units:
            # Its derivatives fix the energy up to a constant, and so its unit.
            forces, stress = units.get(properties.forces), units.get(properties.stress)
            length = database.distance_unit
            units[energy] = f"{forces} {length}" if forces else f"{stress} {length}^3"
    return Description(
        architecture=architecture,
        cutoff=_cutoff(model, data),
        distance_unit=database.distance_unit,
        units=units,
        elements=elements,
        conditions=conditions,
        equilibrium_only=data.equilibrium_only,
        record={
            "data": data.title,
            "database": data.datapath.name,
            "n_train": len(data.train_dataset),
        },
        zero_of_energy=_zero_of_energy(units, targets, data, elements),
    )


def _zero_of_energy(
    units: Mapping[str, str | None],
    targets: Mapping[str, str],
    data: CachedDataModule,
    elements: list[int],
) -> dict[str, Any] | None:
    """Return which energies of a force field the data fix. Other models get None."""
    if ENERGY.name not in units or data.train_dataset.stages.per_structure:
        return None
    label = targets.get(ENERGY.name)
    if not label:
        return zero_of_energy([], [], elements)
    isolated = [z for z in data.database.metadata.get(ISOLATED, []) if z in elements]
    return zero_of_energy(labelled_formulas(data, label), isolated, elements)


def conditions_in(data: CachedDataModule) -> dict[str, list[float]]:
    """Return the total charges of the training set, and its multiplicities if it states any."""
    conditions = {properties.total_charge: [0.0]}
    for name in (properties.total_charge, properties.spin_multiplicity):
        if name in data.database.load_properties:
            conditions[name] = _values(data.train_dataset, name)
    return conditions


def adapt_representation(
    model: NeuralNetworkPotential, architecture: dict[str, Any], data: CachedDataModule
) -> None:
    """Let the representation settle what the data decide, and record that in `architecture`."""
    net, database = model.representation, data.database
    if model.required_derivatives and (reason := needs_of(net).why_no_derivatives):
        raise ValueError(f"{reason}, or set globals.forces_weight=0")
    if needs_of(net).neighbor_list and (fault := database.metadata.get(NO_GEOMETRY)):
        raise ValueError(f"{type(net).__name__} learns from positions, but {fault}")
    if follows(net, AdaptsToData):
        is_periodic = True in _values(data.train_dataset, properties.pbc)
        summary = DataSummary(database.has_bonds, is_periodic, database.distance_unit)
        architecture["representation"] |= net.adapt(summary)


def _values(partition: Partition, key: str) -> list[Any]:
    """Return the distinct values of `key` in the partition, in rising order."""
    seen = set()
    for batch in partition.scan([key]):
        seen.update(torch.unique(batch[key]).tolist())
    return sorted(seen)


def _cutoff(model: NeuralNetworkPotential, data: CachedDataModule) -> float:
    listed = data.cutoffs
    own = getattr(model.representation, "cutoff", None)
    if own is None and not listed:
        if not needs_of(model.representation).neighbor_list:
            return 0.0
        raise ValueError("neither data.transforms nor the representation states a cutoff")
    if own is not None and listed and max(listed) < float(own) * (1 - 1e-6):
        raise ValueError(
            f"the neighbour list reaches {max(listed):g}, short of the model's cutoff of "
            f"{float(own):g}; set both through globals.cutoff"
        )
    return float(max(listed) if listed else own)  # type: ignore[arg-type]
