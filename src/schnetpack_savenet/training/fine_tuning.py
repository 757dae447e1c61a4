"""Starting a run from a trained model."""

import copy
import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ..data.cache import Batch
from ..data.module import CachedDataModule
from ..data.statistics import fit_elements
from ..heads.dipole import DipoleHead
from ..heads.scalar import ScalarHead
from ..inference import architecture as architectures
from ..inference import model_file
from ..inference.catalog import TOTAL_ENERGIES
from ..inference.model_file import Description
from ..inference.structures import narrow
from ..units import to_ase
from .electronic import embedded

log = logging.getLogger(__name__)


class Pretrained:
    """A model whose representation, and whose heads for the same properties, a new run inherits."""

    def __init__(self, name: str, launch_dir: Path) -> None:
        path = launch_dir / Path(name).expanduser()
        self.path = path if path.exists() or not model_file.card_of(name) else name
        self.description, self.model = model_file.load(self.path)

    def adopt(self, architecture: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """A model with this representation and the heads of `architecture`, and its config."""
        architecture = copy.deepcopy(architecture)
        architecture["representation"] = self.description.architecture["representation"]
        for head in architecture["output_modules"]:
            if "n_in" in head:
                head["n_in"] = self.model.representation.n_atom_basis  # type: ignore[union-attr]
        model: Any = architectures.build(architecture)
        model.representation.load_state_dict(self.model.representation.state_dict())  # type: ignore[union-attr]
        return model, architecture

    def check(self, data: CachedDataModule) -> None:
        cutoff, unit = self.description.cutoff, self.description.distance_unit
        if (data.cutoffs or [0.0]) != [cutoff] or to_ase(unit) != to_ase(
            data.database.distance_unit
        ):
            raise ValueError(
                f"{self.path} has a cutoff of {cutoff:g} {unit}; fine-tune it with "
                f"globals.cutoff={cutoff:g}, on data in {unit}"
            )

    def hand_over(self, model: Any, new: Description, data: CachedDataModule) -> Description:
        """Give the heads of `model`, already fitted to `data`, what this model's heads learned."""
        for head in model.output_modules:
            if (old := self._counterpart(head)) is None:
                continue
            for parameter, learned in zip(head.parameters(), old.parameters(), strict=True):
                parameter.data.copy_(learned)
            if isinstance(head, ScalarHead):
                ratio = to_ase(self.description.units.get(old.output_key))
                ratio /= to_ase(new.units.get(head.output_key))
                head.scale.copy_(ratio * old.scale)
                others = [z for z in self.description.elements if z not in new.elements]
                head.references[others] = ratio * old.references[others]
                if head.output_key in data.database.load_properties:
                    _refit_references(model, head, data)
        elements = sorted({*new.elements, *self.description.elements})
        conditions = dict(new.conditions)
        for name in embedded(self.model):
            conditions[name] = sorted(
                {*conditions.get(name, ()), *self.description.conditions[name]}
            )
        return dataclasses.replace(new, elements=elements, conditions=conditions)

    def _counterpart(self, head: Any) -> Any:
        for old in self.model.output_modules:  # type: ignore[union-attr]
            if not any(
                isinstance(old, k) and isinstance(head, k) for k in (ScalarHead, DipoleHead)
            ):
                continue
            keys = {old.output_key, head.output_key}
            shapes = [[p.shape for p in each.parameters()] for each in (old, head)]
            if (len(keys) == 1 or keys <= {*TOTAL_ENERGIES}) and shapes[0] == shapes[1]:
                return old
        return None


def _refit_references(model: Any, head: ScalarHead, data: CachedDataModule) -> None:
    """Move the references by what the inherited network leaves unexplained."""
    name, dtype = head.output_key, next(model.parameters()).dtype

    def residuals() -> Iterator[Batch]:
        for batch in data.sample():
            inputs = narrow(batch, dtype)
            for module in (*model.input_modules, model.representation, head):
                inputs = module(inputs)
            yield batch | {name: batch[name].flatten() - inputs[name]}

    with torch.no_grad():
        model.eval()
        batches = list(residuals())
        model.train()
        head.references += fit_elements(lambda: batches, name, head.weights)[0]
