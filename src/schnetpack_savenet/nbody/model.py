"""A trained N-body model, on arrays."""

import os

import numpy as np
import torch
from schnetpack import properties

from ..data.neighbors import FullGraph
from ..inference import model_file
from ..inference.structures import Structure, cast_batch, join
from .inputs import CHARGE_PRODUCTS, VELOCITIES, charge_products


class ParticleModel:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """`path` is a run of `experiment=nbody`, or its model file."""
        self.model = model_file.load(path)[1].requires_grad_(False)
        if "positions" not in self.model.model_outputs:
            raise ValueError(f"{path} is not from experiment=nbody; open it with load_model")

    def __call__(
        self, positions: np.ndarray, velocities: np.ndarray, charges: np.ndarray
    ) -> dict[str, np.ndarray]:
        """From (n_samples, N, 3) twice and (n_samples, N), to `positions` and, if the model was
        trained on them, `final_velocities`.
        """
        if not positions.shape == velocities.shape == (*charges.shape, 3) or charges.ndim != 2:
            raise ValueError(
                "expected shapes (n_samples, N, 3) twice and (n_samples, N), but got "
                f"{positions.shape}, {velocities.shape} and {charges.shape}"
            )
        n = charges.shape[1]
        common = {properties.n_atoms: np.array([n]), properties.Z: np.ones(n, np.int64)}
        common |= FullGraph.pairs(n)
        names = properties.R, VELOCITIES, CHARGE_PRODUCTS
        arrays = (np.asarray(a, float) for a in (positions, velocities, charge_products(charges)))
        samples = [
            Structure(common | dict(zip(names, each, strict=True)), np.zeros(3), False)
            for each in zip(*arrays, strict=True)
        ]
        with torch.no_grad():
            outputs = self.model(cast_batch(join(samples), next(self.model.parameters()).dtype))
        return {k: v.double().numpy().reshape(positions.shape) for k, v in outputs.items()}
