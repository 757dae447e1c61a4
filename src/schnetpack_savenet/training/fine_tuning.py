"""A run may start from a trained model, its parent. This hands over what the parent has learned."""

import copy
import dataclasses
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase.data import chemical_symbols
from schnetpack import properties
from schnetpack.model import NeuralNetworkPotential
from torch import Tensor, nn

from ..data.module import CachedDataModule
from ..data.statistics import fit_elements
from ..heads.stock import quantities_of
from ..inference import architecture as architectures
from ..inference import model_file
from ..inference.catalog import TOTAL_ENERGIES
from ..inference.domain import counts_of, symbols
from ..inference.model_file import Description
from ..inference.structures import cast_batch
from ..protocols import HasReferences, Inherits, KnowsIsolatedAtoms, follows
from ..units import to_ase
from .electronic import embedded
from .zero_of_energy import labelled_formulas, zero_of_energy

log = logging.getLogger(__name__)

# Two zeros of energy agree if an isolated atom moves by less than this, in eV.
_SAME_ISOLATED = 0.05
# A bound atom must move by less than this, which leaves room for the parent's own error.
_SAME_BOUND = 0.5
# This weight on new elements makes a fit move their references before any other.
_NEW_ELEMENT_WEIGHT = 1e3


class Pretrained:
    """A new run inherits this model's representation, and its heads for the same properties."""

    def __init__(self, name: str, launch_dir: Path, trusted: Collection[type]) -> None:
        path = launch_dir / Path(name).expanduser()
        self.path = path if path.exists() or not model_file.card_of(name) else name
        self._trusted = trusted
        remedy = "list it in task.trusted"
        self.description, self.model = model_file.load(self.path, trusted, remedy)

    @property
    def name(self) -> str:
        """This is the parent's run or file, without the folders above, which may be private."""
        path = Path(self.path)
        if path.parent.name == "checkpoints":
            return f"{path.parents[1].name}/{path.name}"
        return path.parent.name if path.name in (model_file.FILE_NAME, "best_model") else path.name

    def adopt(self, architecture: dict[str, Any]) -> tuple[NeuralNetworkPotential, dict[str, Any]]:
        """Return a model of this representation and `architecture`'s heads, and its config."""
        architecture = copy.deepcopy(architecture)
        architecture["representation"] = self.description.architecture["representation"]
        for head in architecture["output_modules"]:
            if "n_in" in head:
                head["n_in"] = self.model.representation.n_atom_basis
        model = architectures.build(architecture, self._trusted)
        model.representation.load_state_dict(self.model.representation.state_dict())
        return model, architecture

    def check(self, data: CachedDataModule) -> None:
        """Refuse data whose cutoff or unit of length is not the parent's."""
        cutoff, unit = self.description.cutoff, self.description.distance_unit
        same_unit = to_ase(unit) == to_ase(data.database.distance_unit)
        if (data.cutoffs or [0.0]) != [cutoff] or not same_unit:
            raise ValueError(
                f"{self.path} has a cutoff of {cutoff:g} {unit}; fine-tune it with "
                f"globals.cutoff={cutoff:g}, on data in {unit}"
            )

    def hand_over(
        self, model: NeuralNetworkPotential, new: Description, data: CachedDataModule
    ) -> Description:
        """Give the heads of `model`, already fitted to `data`, what the parent's heads learned."""
        elements = sorted({*new.elements, *self.description.elements})
        zero = new.zero_of_energy
        why_refused = None
        for head in model.output_modules:
            old = self._counterpart(head)
            if old is not None:
                for parameter, learned in zip(head.parameters(), old.parameters(), strict=True):
                    parameter.data.copy_(learned)
                if follows(head, Inherits):
                    head.inherit(old)
            if not follows(head, HasReferences):
                continue
            if not follows(old, HasReferences):
                why_refused = f"the parent has no head for {head.output_key}"
            elif not self._hand_over_references(model, head, old, new, data):
                why_refused = "the new energies are not shown to have the parent's zero"
            elif zero is not None and head.output_key in TOTAL_ENERGIES:
                zero = self._joined_zero(head, data, elements)

        conditions = dict(new.conditions)
        for name in embedded(self.model):
            conditions[name] = sorted(
                {*conditions.get(name, ()), *self.description.conditions[name]}
            )
        messages = self._lost_abilities(new, why_refused, data)
        for message in messages:
            log.warning("Fine-tuning %s: %s.", self.name, message)
        return dataclasses.replace(
            new,
            elements=new.elements if why_refused else elements,
            conditions=conditions,
            zero_of_energy=zero,
            record=new.record | {"parent": self.name, "fine_tuning": messages},
        )

    def _counterpart(self, head: nn.Module) -> nn.Module | None:
        """Return the parent's head that has the same weights, for the same property."""

        def signature(each: nn.Module) -> object:
            keys = [quantity.key for quantity in quantities_of(each)]
            job = TOTAL_ENERGIES if keys and keys[0] in TOTAL_ENERGIES else keys
            return job, [(name, weight.shape) for name, weight in each.named_parameters()]

        heads: list[nn.Module] = list(self.model.output_modules)
        return next((old for old in heads if signature(old) == signature(head)), None)

    def _hand_over_references(
        self,
        model: NeuralNetworkPotential,
        head: HasReferences,
        old: HasReferences,
        new: Description,
        data: CachedDataModule,
    ) -> bool:
        """Set the head's scale and references. Return whether the parent's zero still holds."""
        unit = to_ase(new.units.get(head.output_key))
        ratio = to_ase(self.description.units.get(old.output_key)) / unit
        head.scale.copy_(ratio * old.scale)
        fitted = head.references.clone()
        known = self.description.elements
        head.references[known] = ratio * old.references[known]

        agrees = True
        if head.output_key in data.training_labels():
            added = sorted(set(new.elements).difference(known))
            shifts = _reference_shifts(model, head, data, added)
            if head.output_key in TOTAL_ENERGIES:
                shared = sorted(set(known) & set(new.elements))
                gaps = unit * _isolated_gaps(head, old, ratio)
                # New elements could make up for any gap, unless the compositions rule that out.
                is_tested = len(gaps) > 0 or _constrains(data, head.output_key, added)
                agrees = is_tested and _are_small(gaps, unit * shifts[shared])
            if not agrees:
                head.references.copy_(fitted)
                shifts = _reference_shifts(model, head, data, ())
            head.references += shifts
        if agrees and follows(head, KnowsIsolatedAtoms) and follows(old, KnowsIsolatedAtoms):
            inherited = old.has_isolated & ~head.has_isolated
            head.isolated[inherited] = ratio * old.isolated[inherited]
            head.has_isolated |= inherited
        return agrees

    def _joined_zero(
        self, head: HasReferences, data: CachedDataModule, elements: list[int]
    ) -> dict[str, Any]:
        """Return what the parent's data and the new data, which share a zero, fix together."""
        before = (self.description.zero_of_energy or {}).get("formulas")
        if before is None:
            before = [chemical_symbols[number] for number in self.description.elements]
        formulas = [*before, *labelled_formulas(data, head.output_key)]
        isolated = []
        if follows(head, KnowsIsolatedAtoms):
            isolated = head.has_isolated.nonzero()[:, 0].tolist()
        return zero_of_energy(formulas, isolated, elements)

    def _lost_abilities(
        self, new: Description, why_refused: str | None, data: CachedDataModule
    ) -> list[str]:
        """Return a sentence for each thing that the parent could do, and the new model forgets."""
        grows = (
            "the model still accepts that, but its errors there will grow; add some of the "
            "parent's data to keep them small"
        )
        messages = []
        if absent := set(self.description.elements).difference(new.elements):
            refuses = (
                f"the new model will refuse {symbols(absent)}, since {why_refused}; add frames "
                f"with {symbols(absent)} to prevent that"
            )
            messages.append(
                f"{data.title} has no {symbols(absent)}: {refuses if why_refused else grows}"
            )
        for name in embedded(self.model):
            if values := set(self.description.conditions[name]) - set(new.conditions.get(name, ())):
                listed = ", ".join(f"{each:g}" for each in sorted(values))
                messages.append(f"{data.title} states no {name} of {listed}: {grows}")
        kept = set(new.units)
        if kept.intersection(TOTAL_ENERGIES):
            kept |= {"forces", "stress"}
        lost = [name for name in self.description.units if name not in kept]
        if lost:
            messages.append(f"the parent predicts {', '.join(lost)}, and this model will not")
        return messages


def _isolated_gaps(head: object, old: object, ratio: float) -> Tensor:
    """Return how far apart two heads put the isolated atoms that both know."""
    if not (follows(head, KnowsIsolatedAtoms) and follows(old, KnowsIsolatedAtoms)):
        return torch.zeros(0)
    return (head.isolated - ratio * old.isolated)[head.has_isolated & old.has_isolated]


def _constrains(data: CachedDataModule, name: str, added: list[int]) -> bool:
    """Say whether the labels fix more than the references of the `added` elements can fit."""
    counts = np.array([counts_of(each) for each in labelled_formulas(data, name)])
    return len(counts) > (np.linalg.matrix_rank(counts[:, added]) if added else 0)


def _are_small(isolated_gaps: Tensor, bound_shifts: Tensor) -> bool:
    """Say whether atoms that move by so many eV keep their zero of energy."""
    isolated_stay = bool((isolated_gaps.abs() < _SAME_ISOLATED).all())
    return isolated_stay and bool((bound_shifts.abs() < _SAME_BOUND).all())


@torch.no_grad()
def _reference_shifts(
    model: NeuralNetworkPotential,
    head: HasReferences,
    data: CachedDataModule,
    new_elements: Collection[int],
) -> Tensor:
    """Return the least change of the references that makes the model fit the new labels."""
    name = head.output_key
    dtype = next(model.parameters()).dtype
    batches = []
    model.eval()
    for batch in data.sample():
        inputs = cast_batch(batch, dtype)
        for module in (*model.input_modules, model.representation, head):
            inputs = module(inputs)
        batches.append(batch | {name: batch[name].flatten() - inputs[name]})
    model.train()

    element_weights = torch.ones_like(head.references)
    element_weights[list(new_elements)] = _NEW_ELEMENT_WEIGHT

    def weights(batch: dict[str, Tensor]) -> Tensor:
        return head.weights(batch) * element_weights[batch[properties.Z]]

    shifts, _ = fit_elements(lambda: batches, name, weights)
    return element_weights * shifts
