"""Per-atom energies from SchNetPack's own head, whose offsets are added only to the total."""

from typing import Any

from schnetpack import properties, transform
from schnetpack.atomistic import Atomwise
from torch import Tensor, nn

from ..heads.scalar import per_atom_key


class _AddOffsetsPerAtom(nn.Module):
    def __init__(self, key: str, offsets: list[Any]) -> None:
        super().__init__()
        self.key, self.offsets = key, offsets

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        shares = inputs[self.key].squeeze(1).double()
        for each in self.offsets:
            if each.add_mean:
                shares = shares + each.mean
            if each.add_atomrefs:
                shares = shares + each.atomref[inputs[properties.Z]]
        return inputs | {self.key: shares}


def expose_shares(model: Any, name: str) -> bool:
    """Make `model` give the atoms' shares of `name`, where they are sure to add up to it."""
    key = per_atom_key(name)
    makers = [head for head in model.output_modules if name in getattr(head, "model_outputs", ())]
    if len(makers) != 1:
        return False
    steps = [each for each in model.postprocessors if not isinstance(each, transform.CastTo64)]
    head = makers[0]
    if key in head.model_outputs:
        return not steps
    plain = all(isinstance(each, transform.AddOffsets) and each.is_extensive for each in steps)
    if not (plain and isinstance(head, Atomwise) and head.aggregation_mode == "sum"):
        return False
    if head.per_atom_output_key is not None:
        return False
    head.per_atom_output_key = key
    head.model_outputs.append(key)
    model.postprocessors.append(_AddOffsetsPerAtom(key, [s for s in steps if s._property == name]))
    return True
