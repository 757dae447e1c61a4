"""A run may start from a trained model, its parent. This hands over what the parent has learned."""

import copy
import dataclasses
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from schnetpack import properties
from torch import Tensor

from ..data.module import CachedDataModule
from ..data.statistics import fit_elements
from ..heads.dipole import DipoleHead
from ..heads.energy import EnergyHead
from ..heads.scalar import ScalarHead
from ..inference import architecture as architectures
from ..inference import model_file
from ..inference.catalog import TOTAL_ENERGIES
from ..inference.domain import symbols
from ..inference.model_file import Description
from ..inference.structures import narrow
from ..units import to_ase
from .electronic import embedded
from .zero_of_energy import labelled_formulas, zero_of_energy

log = logging.getLogger(__name__)

# Two zeros of energy agree if an isolated atom moves by less than the first, in eV. Without one,
# a bound atom must move by less than the second, which leaves room for the parent's own error.
_SAME_ISOLATED, _SAME_BOUND = 0.05, 0.5
_FREE = 1e3  # This weight on new elements makes a fit move their references before any other.


class Pretrained:
    """A new run inherits this model's representation, and its heads for the same properties."""

    def __init__(self, name: str, launch_dir: Path, trusted: Collection[type]) -> None:
        path = launch_dir / Path(name).expanduser()
        self.path = path if path.exists() or not model_file.card_of(name) else name
        self._trusted = trusted
        self.description, model = model_file.load(self.path, trusted, "list it in task.trusted")
        self.model: Any = model

    @property
    def name(self) -> str:
        """This is the parent's run or file, without the folders above, which may be private."""
        path = Path(self.path)
        if path.parent.name == "checkpoints":
            return f"{path.parents[1].name}/{path.name}"
        return path.parent.name if path.name in (model_file.FILE_NAME, "best_model") else path.name

    def adopt(self, architecture: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return a model of this representation and `architecture`'s heads, and its config."""
        architecture = copy.deepcopy(architecture)
        architecture["representation"] = self.description.architecture["representation"]
        for head in architecture["output_modules"]:
            if "n_in" in head:
                head["n_in"] = self.model.representation.n_atom_basis
        model: Any = architectures.build(architecture, self._trusted)
        model.representation.load_state_dict(self.model.representation.state_dict())
        return model, architecture

    def check(self, data: CachedDataModule) -> None:
        cutoff, unit = self.description.cutoff, self.description.distance_unit
        same_unit = to_ase(unit) == to_ase(data.database.distance_unit)
        if (data.cutoffs or [0.0]) != [cutoff] or not same_unit:
            raise ValueError(
                f"{self.path} has a cutoff of {cutoff:g} {unit}; fine-tune it with "
                f"globals.cutoff={cutoff:g}, on data in {unit}"
            )

    def hand_over(self, model: Any, new: Description, data: CachedDataModule) -> Description:
        """Give the heads of `model`, already fitted to `data`, what the parent's heads learned."""
        elements, zero = sorted({*new.elements, *self.description.elements}), new.zero_of_energy
        for head in model.output_modules:
            old = self._counterpart(head)
            if old is not None:
                for parameter, learned in zip(head.parameters(), old.parameters(), strict=True):
                    parameter.data.copy_(learned)
            if not isinstance(head, ScalarHead):
                continue
            if old is None:
                elements = new.elements  # a new head has references for no others
            elif not self._hand_over_references(model, head, old, new, data):
                elements = new.elements
            elif zero is not None and head.output_key in TOTAL_ENERGIES:
                zero = self._joined_zero(head, data, elements)

        conditions = dict(new.conditions)
        for name in embedded(self.model):
            conditions[name] = sorted(
                {*conditions.get(name, ()), *self.description.conditions[name]}
            )
        record = new.record | {"parent": self.name} | self._losses(new, elements, data)
        return dataclasses.replace(
            new, elements=elements, conditions=conditions, zero_of_energy=zero, record=record
        )

    def _counterpart(self, head: Any) -> Any:
        """Return the parent's head of the same kind and shape, for the same property."""
        for old in self.model.output_modules:
            kinds = ScalarHead, DipoleHead
            if any(isinstance(old, kind) and isinstance(head, kind) for kind in kinds):
                keys = {old.output_key, head.output_key}
                same_job = len(keys) == 1 or keys <= {*TOTAL_ENERGIES}
            else:
                outputs = [getattr(each, "model_outputs", None) for each in (old, head)]
                same_job = type(old) is type(head) and outputs[0] == outputs[1]
            shapes = [[p.shape for p in each.parameters()] for each in (old, head)]
            if same_job and shapes[0] == shapes[1]:
                return old
        return None

    def _hand_over_references(
        self,
        model: Any,
        head: ScalarHead,
        old: ScalarHead,
        new: Description,
        data: CachedDataModule,
    ) -> bool:
        """Set the head's scale and references. Return whether the parent's zero still holds."""
        unit = to_ase(new.units.get(head.output_key))
        ratio = to_ase(self.description.units.get(old.output_key)) / unit
        head.scale.copy_(ratio * old.scale)
        fitted, known = head.references.clone(), self.description.elements
        head.references[known] = ratio * old.references[known]

        agrees = True
        if head.output_key in data.training_labels():
            shifts = _unexplained(model, head, data, set(new.elements).difference(known))
            if head.output_key in TOTAL_ENERGIES:
                shared = sorted({*known} & {*new.elements})
                agrees = _zeros_agree(head, old, ratio, unit, shifts[shared])
            if not agrees:
                head.references.copy_(fitted)
                shifts = _unexplained(model, head, data, ())
            head.references += shifts
        if agrees and isinstance(head, EnergyHead) and isinstance(old, EnergyHead):
            inherited = old.has_isolated & ~head.has_isolated
            head.isolated[inherited] = ratio * old.isolated[inherited]
            head.has_isolated |= inherited
        return agrees

    def _joined_zero(
        self, head: Any, data: CachedDataModule, elements: list[int]
    ) -> dict[str, Any]:
        """Return what the parent's data and the new data, which share a zero, fix together."""
        before = (self.description.zero_of_energy or {}).get("formulas")
        if before is None:
            before = symbols(self.description.elements).split(", ")
        formulas = [*before, *labelled_formulas(data, head.output_key)]
        is_energy_head = isinstance(head, EnergyHead)
        isolated = head.has_isolated.nonzero()[:, 0].tolist() if is_energy_head else []
        return zero_of_energy(formulas, isolated, elements)

    def _losses(
        self, new: Description, elements: list[int], data: CachedDataModule
    ) -> dict[str, list[str]]:
        """Say what the parent could do and the new model cannot, and return it for the record."""
        absent = set(self.description.elements).difference(new.elements)
        derivatives = {"forces", "stress"} if {*new.units} & {*TOTAL_ENERGIES} else set()
        lost = [name for name in self.description.units if name not in {*new.units, *derivatives}]
        messages = []
        if absent and absent <= set(elements):
            messages.append(
                f"{data.title} has no {symbols(absent)}: the model still accepts that, but its "
                "errors there will grow; add some of the parent's data to keep them small"
            )
        elif absent:
            messages.append(
                f"{data.title} has no {symbols(absent)}, and does not share the parent's zero of "
                "energy: the model will refuse that"
            )
        if lost:
            messages.append(f"the parent predicts {', '.join(lost)}, and this model will not")
        for message in messages:
            log.warning("Fine-tuning %s: %s.", self.name, message)
        return {"fine_tuning": messages}


def _zeros_agree(head: Any, old: Any, ratio: float, unit: float, shifts: Tensor) -> bool:
    """`shifts` are what the new data ask of the references of the elements that both know."""
    if isinstance(head, EnergyHead) and isinstance(old, EnergyHead):
        both = head.has_isolated & old.has_isolated
        if (unit * (head.isolated - ratio * old.isolated)[both].abs() > _SAME_ISOLATED).any():
            return False
    return bool(len(shifts) and unit * shifts.abs().max() < _SAME_BOUND)


@torch.no_grad()
def _unexplained(
    model: Any, head: ScalarHead, data: CachedDataModule, new_elements: Collection[int]
) -> Tensor:
    """Return the least change of the references that makes the model fit the new labels."""
    name, dtype = head.output_key, next(model.parameters()).dtype
    batches = []
    model.eval()
    for batch in data.sample():
        inputs = narrow(batch, dtype)
        for module in (*model.input_modules, model.representation, head):
            inputs = module(inputs)
        batches.append(batch | {name: batch[name].flatten() - inputs[name]})
    model.train()

    ease = torch.ones_like(head.references)
    ease[list(new_elements)] = _FREE

    def weights(batch: dict[str, Tensor]) -> Tensor:
        return head.weights(batch) * ease[batch[properties.Z]]

    return ease * fit_elements(lambda: batches, name, weights)[0]
