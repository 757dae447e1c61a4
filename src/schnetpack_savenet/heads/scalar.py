"""The paper's invariant decoder: an MLP on the scalars, pooled over atoms."""

from typing import Any

import torch
from schnetpack import properties
from schnetpack.transform import Transform
from torch import Tensor, nn

from ..data.statistics import N_ELEMENTS, each_atom, fit_elements, mean_over_atoms
from ..ops.precision import full_precision
from .pooling import from_center_of_mass, sum_per_structure


def per_atom_key(name: str) -> str:
    """Where a head leaves the atoms' shares of `name`, which add up to it."""
    return f"{name}_per_atom"


class ScalarHead(Transform):
    """A number per structure: the sum or mean over atoms of reference[element] + scale * MLP(s).

    Training fits the references and the scale to the labels, so the head needs no offset
    transforms. The result is float64: total energies are too large for float32.
    """

    references: Tensor
    scale: Tensor

    def __init__(
        self, n_in: int, output_key: str, n_hidden: int | None = None, extensive: bool = True
    ) -> None:
        """
        Args:
            n_in: the representation's number of channels.
            output_key: the name of the property.
            n_hidden: the width of the MLP; by default twice `n_in`.
            extensive: sum over atoms, as for an energy, or else average, as for a HOMO level.
        """
        super().__init__()
        self.output_key, self.extensive = output_key, extensive
        self.model_outputs = [output_key, per_atom_key(output_key)]
        n_hidden = n_hidden or 2 * n_in
        self.mlp = nn.Sequential(nn.Linear(n_in, n_hidden), nn.SiLU(), nn.Linear(n_hidden, 1))
        self.register_buffer("references", torch.zeros(N_ELEMENTS, dtype=torch.float64))
        self.register_buffer("scale", torch.ones((), dtype=torch.float64))

    def weights(self, inputs: dict[str, Tensor]) -> Tensor:
        """(n_atoms,) how much each atom counts."""
        return each_atom(inputs) if self.extensive else mean_over_atoms(inputs)

    def datamodule(self, data: Any) -> None:
        """Fit to the training labels. SchNetPack calls this before training."""
        if not hasattr(data, "scan"):
            raise TypeError(
                f"{type(self).__name__} fits its references through a CachedDataModule, but got "
                f"{type(data).__name__}; train with schnetpack_savenet.Trainer"
            )
        name = self.output_key
        prior = data.database.atomrefs.get(name)
        self.references, spread = fit_elements(
            lambda: data.scan([name], with_offsets=False), name, self.weights, prior
        )
        # With fewer structures than elements the fit is perfect, and says nothing of the scale.
        self.scale.fill_(spread if spread > 1e-9 else 1.0)

    def shares(self, inputs: dict[str, Tensor]) -> Tensor:
        """(n_atoms,) what each atom adds to the result."""
        with full_precision(s := inputs["scalar_representation"]):
            learned = self.mlp(s).squeeze(1).double()
        return (self.references[inputs[properties.Z]] + self.scale * learned) * self.weights(inputs)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        shares = inputs[per_atom_key(self.output_key)] = self.shares(inputs)
        inputs[self.output_key] = sum_per_structure(inputs, shares)
        return inputs


class SpatialExtentHead(ScalarHead):
    """<R^2>: a latent scalar per atom times its squared distance from the centre of mass."""

    def __init__(self, n_in: int, output_key: str, n_hidden: int | None = None) -> None:
        super().__init__(n_in, output_key, n_hidden)

    def weights(self, inputs: dict[str, Tensor]) -> Tensor:
        return from_center_of_mass(inputs).double().square().sum(dim=1)
