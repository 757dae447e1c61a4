"""The dipole moment is built on the paper's decoder for vectors."""

from collections.abc import Collection
from typing import Any

import torch
from schnetpack import properties
from schnetpack.data import AtomsDataModule
from schnetpack.transform import Transform
from torch import Tensor

from ..compiler import full_precision
from ..data.module import CachedDataModule
from ..io.labels import DIPOLE
from ..keys import SCALARS, VECTORS
from ..perceptron import perceptron
from ..protocols import Quantity
from ..savenet.decoder import VectorDecoder
from ..units import converts, to_ase
from .pooling import sum_per_structure


class DipoleHead(Transform):
    """This sums over atoms an atomic dipole and a latent charge times the position.

    The charges, in e, add up to `total_charge` (0 if the batch has none). A representation
    without vectors, such as SchNet, gives charges alone.
    """

    scale: Tensor
    replayable_parts = ()
    reads_only_atoms = True

    def __init__(
        self,
        n_in: int,
        output_key: str = properties.dipole_moment,
        n_hidden: int | None = None,
        magnitude: bool = False,
    ) -> None:
        """
        Args:
            n_in: the representation's number of channels.
            output_key: the name of the property.
            n_hidden: the width of the MLPs; by default twice `n_in`.
            magnitude: give the length (n_structures,), not the vector (n_structures, 3).
        """
        super().__init__()
        self.output_key, self.magnitude = output_key, magnitude
        self.model_outputs = [output_key, properties.partial_charges]
        n_hidden = n_hidden or 2 * n_in
        self.charges = perceptron(n_in, n_hidden, 1, last_bias=False)
        self.dipoles = VectorDecoder(n_in, n_hidden)
        # This converts from e times the unit of the positions to the unit of the labels.
        self.register_buffer("scale", torch.ones((), dtype=torch.float64))

    @property
    def quantities(self) -> list[Quantity]:
        kind, charges = "length" if self.magnitude else "vector", properties.partial_charges
        return [Quantity(self.output_key, needs_origin=True, dipole=kind, charges_key=charges)]

    def settings_for(self, wanted: Collection[str]) -> dict[str, Any] | None:
        return {} if self.output_key in wanted else None

    def datamodule(self, data: CachedDataModule | AtomsDataModule) -> None:
        """Take the unit from the labels. SchNetPack calls this before training."""
        dataset = data.database if isinstance(data, CachedDataModule) else data.dataset
        unit = dataset.units.get(self.output_key)
        if not converts(unit, DIPOLE.unit):
            raise ValueError(
                f"{self.output_key} has the unit {unit!r}, which is no known unit of a dipole; "
                "state one in the database, such as Debye, e Ang or a.u."
            )
        self.scale.fill_(to_ase(dataset.distance_unit) / to_ase(unit, DIPOLE.unit))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        s, positions = inputs[SCALARS], inputs[properties.R]
        vectors = inputs.get(VECTORS)
        with full_precision(s):
            charges = self.charges(s).squeeze(1)
            atomic = 0 if vectors is None else self.dipoles(s, vectors)
        excess = sum_per_structure(inputs, charges)
        if properties.total_charge in inputs:
            excess = excess - inputs[properties.total_charge].flatten()
        charges = charges - (excess / inputs[properties.n_atoms])[inputs[properties.idx_m]]

        dipole = self.scale * sum_per_structure(inputs, charges[:, None] * positions + atomic)
        inputs[properties.partial_charges] = charges
        inputs[self.output_key] = (
            torch.linalg.vector_norm(dipole, dim=1) if self.magnitude else dipole
        )
        return inputs
