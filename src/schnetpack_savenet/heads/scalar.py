"""The paper's invariant decoder is a perceptron on the scalars, pooled over atoms."""

from collections.abc import Sequence

import torch
from schnetpack import properties
from schnetpack.transform import Transform
from torch import Tensor

from ..compiler import OnPairs, Pairs, full_precision
from ..data.module import CachedDataModule
from ..data.statistics import each_atom, mean_over_atoms
from ..io.limits import N_ELEMENTS
from ..keys import SCALARS, per_atom_key
from ..perceptron import perceptron
from ..protocols import Quantity
from .pooling import from_center_of_mass, sum_per_structure


class ScalarHead(Transform):
    """This gives the sum or the mean over atoms of references[element] + scale * MLP(s).

    Training fits the references and the scale to the labels, so the head needs no offset
    transforms. The result is float64: total energies are too large for float32.
    """

    references: Tensor
    scale: Tensor
    replayable_parts = ()
    reads_only_atoms = True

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
        self.mlp = perceptron(n_in, n_hidden, 1)
        self.register_buffer("references", torch.zeros(N_ELEMENTS, dtype=torch.float64))
        self.register_buffer("scale", torch.ones((), dtype=torch.float64))

    @property
    def quantities(self) -> list[Quantity]:
        return [Quantity(self.output_key)]

    def weights(self, inputs: dict[str, Tensor]) -> Tensor:
        """Return how much each atom counts, (n_atoms,)."""
        return each_atom(inputs) if self.extensive else mean_over_atoms(inputs)

    def datamodule(self, data: CachedDataModule) -> None:
        """Fit to the training labels. SchNetPack calls this before training."""
        if not hasattr(data, "scan"):
            raise TypeError(
                f"{type(self).__name__} fits its references through a CachedDataModule, but got "
                f"{type(data).__name__}; train with schnetpack_savenet.Trainer"
            )
        data.fit_references(self)

    def learned(self, inputs: dict[str, Tensor]) -> Tensor:
        """Return the perceptron's number for each atom, (n_atoms,)."""
        with full_precision(s := inputs[SCALARS]):
            values: Tensor = self.mlp(s)
        return values.squeeze(1).double()

    def shares(self, inputs: dict[str, Tensor]) -> Tensor:
        """Return what each atom adds to the result, (n_atoms,)."""
        references = self.references[inputs[properties.Z]]
        return (references + self.scale * self.learned(inputs)) * self.weights(inputs)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        shares = inputs[per_atom_key(self.output_key)] = self.shares(inputs)
        inputs[self.output_key] = sum_per_structure(inputs, shares)
        return inputs

    # With these, a simulation compiles the head together with the representation.

    @property
    def is_local(self) -> bool:
        return self.extensive

    def constants(self, inputs: dict[str, Tensor]) -> Sequence[Tensor | OnPairs]:
        return ()

    def excess(self, pairs: Pairs, s: Tensor, *constants: Tensor) -> Tensor:
        values: Tensor = self.mlp(s)
        return values.squeeze(1) * self.scale


class SpatialExtentHead(ScalarHead):
    """This gives <R^2>: each atom's scalar times its squared distance from the centre of mass."""

    replayable_parts = ()
    reads_only_atoms = True

    def __init__(self, n_in: int, output_key: str, n_hidden: int | None = None) -> None:
        super().__init__(n_in, output_key, n_hidden)

    @property
    def quantities(self) -> list[Quantity]:
        return [Quantity(self.output_key, needs_origin=True)]

    def weights(self, inputs: dict[str, Tensor]) -> Tensor:
        return from_center_of_mass(inputs).double().square().sum(dim=1)
