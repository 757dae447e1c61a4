"""The paper's equivariant decoder, and the dipole moment built on it."""

from typing import Any

import torch
from schnetpack import properties
from schnetpack.transform import Transform
from torch import Tensor, nn

from ..io.labels import DIPOLE
from ..ops.definition import norm, vector_activation
from ..ops.precision import full_precision
from ..units import converts, to_ase
from .pooling import sum_per_structure


class _Block(nn.Module):
    """An atom-wise block (Eq. 6) that changes the number of channels, so has no residual."""

    def __init__(self, n_in: int, n_hidden: int, n_out: int) -> None:
        super().__init__()
        self.mix = nn.Linear(n_in, n_out, bias=False)
        self.mlp = nn.Sequential(
            nn.Linear(n_in + n_out, n_hidden), nn.SiLU(), nn.Linear(n_hidden, 2 * n_out)
        )
        self.activation_bias = nn.Parameter(torch.zeros(n_out))

    def forward(self, s: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        u = self.mix(v)
        s, gate = self.mlp(torch.cat([s, norm(u)], dim=1)).chunk(2, dim=1)
        return s, gate[:, None] * vector_activation(u, self.activation_bias)


class VectorDecoder(nn.Module):
    """Two atom-wise blocks down to one channel, whose scalar scales its vector."""

    def __init__(self, n_in: int, n_hidden: int) -> None:
        super().__init__()
        self.first = _Block(n_in, n_hidden, n_in)
        self.second = _Block(n_in, n_hidden, 1)

    def forward(self, s: Tensor, v: Tensor) -> Tensor:
        """(n_atoms, C) and (n_atoms, 3, C) -> (n_atoms, 3)."""
        s, v = self.second(*self.first(s, v))
        return s * v.squeeze(2)


class DipoleHead(Transform):
    """The sum over atoms of an atomic dipole and a latent charge times the position.

    The charges, in e, add up to `total_charge` (0 if the batch has none). A representation
    without vectors, such as SchNet, gives charges alone.
    """

    scale: Tensor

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
        self.charges = nn.Sequential(
            nn.Linear(n_in, n_hidden), nn.SiLU(), nn.Linear(n_hidden, 1, bias=False)
        )
        self.dipoles = VectorDecoder(n_in, n_hidden)
        # From e times the unit of the positions to the unit of the labels.
        self.register_buffer("scale", torch.ones((), dtype=torch.float64))

    def datamodule(self, data: Any) -> None:
        dataset = data.database if hasattr(data, "database") else data.dataset
        unit = dataset.units.get(self.output_key)
        if not converts(unit, DIPOLE.unit):
            raise ValueError(
                f"{self.output_key} has the unit {unit!r}, which is no known unit of a dipole; "
                "state one in the database, such as Debye, e Ang or a.u."
            )
        self.scale.fill_(to_ase(dataset.distance_unit) / to_ase(unit, DIPOLE.unit))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        s, positions = inputs["scalar_representation"], inputs[properties.R]
        vectors = inputs.get("vector_representation")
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
