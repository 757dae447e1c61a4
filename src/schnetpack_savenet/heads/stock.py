"""SchNetPack's own heads follow none of our protocols, so this speaks for them."""

from collections.abc import Sequence

from schnetpack import atomistic, properties, transform
from schnetpack.model import NeuralNetworkPotential
from torch import Tensor, nn

from ..keys import per_atom_key
from ..protocols import Head, Quantity, follows


def quantities_of(head: nn.Module) -> Sequence[Quantity]:
    """Return what any output module gives."""
    if follows(head, Head):
        return head.quantities
    names = getattr(head, "model_outputs", ())
    if isinstance(head, atomistic.Forces):
        # Its stress is divided by a signed volume.
        return [
            Quantity(
                name, derivative_of=head.energy_key, follows_handedness=name == head.stress_key
            )
            for name in names
        ]
    if isinstance(head, atomistic.DipoleMoment):
        kind = "length" if head.predict_magnitude else "vector"
        return [Quantity(head.dipole_key, needs_origin=True, dipole=kind)]
    if isinstance(head, atomistic.Polarizability):
        return [Quantity(head.polarizability_key, needs_origin=True)]
    return [Quantity(name) for name in names]


def all_quantities(model: NeuralNetworkPotential) -> list[Quantity]:
    """Return what the model's heads give, in their order."""
    return [quantity for head in model.output_modules for quantity in quantities_of(head)]


def replace_heads(model: NeuralNetworkPotential, heads: Sequence[nn.Module]) -> None:
    """Give the model these output modules, and let it find its outputs and derivatives anew."""
    model.output_modules = nn.ModuleList(heads)
    model.required_derivatives = None
    model.collect_derivatives()
    model.collect_outputs()


def expose_shares(model: NeuralNetworkPotential, name: str) -> bool:
    """Make `model` give the atoms' shares of `name`. Return whether they are sure to add up."""
    key = per_atom_key(name)
    makers = [head for head in model.output_modules if name in getattr(head, "model_outputs", ())]
    if len(makers) != 1:
        return False
    steps = [each for each in model.postprocessors if not isinstance(each, transform.CastTo64)]
    head = makers[0]
    if key in head.model_outputs:
        return not steps
    plain = all(isinstance(each, transform.AddOffsets) and each.is_extensive for each in steps)
    if not (plain and isinstance(head, atomistic.Atomwise) and head.aggregation_mode == "sum"):
        return False
    if head.per_atom_output_key is not None:
        return False
    head.per_atom_output_key = key
    head.model_outputs.append(key)
    model.postprocessors.append(_AddOffsetsPerAtom(key, [s for s in steps if s._property == name]))
    return True


class _AddOffsetsPerAtom(nn.Module):
    """SchNetPack adds its offsets only to the total. This adds them to the atoms' shares."""

    def __init__(self, key: str, offsets: list[transform.AddOffsets]) -> None:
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
