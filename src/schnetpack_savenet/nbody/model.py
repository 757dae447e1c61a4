"""A trained N-body model takes and gives plain arrays."""

import os

import numpy as np
import torch
from schnetpack import properties

from ..data.neighbors import FullGraph
from ..inference import model_file
from ..inference.structures import Structure, cast_batch, join
from .inputs import CHARGE_PRODUCTS, VELOCITIES, charge_products


class ParticleModel:
    """This predicts particles' motion. `path` is a run of `experiment=nbody`, or its model file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        _, model = model_file.load(path)
        self.model = model.requires_grad_(False)
        if "positions" not in self.model.model_outputs:
            raise ValueError(f"{path} is not from experiment=nbody; open it with load_model")

    def __call__(
        self, positions: np.ndarray, velocities: np.ndarray, charges: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the later `positions` and, if the model was trained on them, `final_velocities`.

        Args:
            positions: (n_samples, N, 3), which is also the shape of each result.
            velocities: (n_samples, N, 3).
            charges: (n_samples, N).
        """
        if not positions.shape == velocities.shape == (*charges.shape, 3) or charges.ndim != 2:
            raise ValueError(
                "expected shapes (n_samples, N, 3) twice and (n_samples, N), but got "
                f"{positions.shape}, {velocities.shape} and {charges.shape}"
            )
        n = charges.shape[1]
        common = {properties.n_atoms: np.array([n]), properties.Z: np.ones(n, np.int64)}
        common |= FullGraph.pairs(n)
        positions, velocities = np.asarray(positions, float), np.asarray(velocities, float)
        products = np.asarray(charge_products(charges), float)
        samples = []
        for x, v, product in zip(positions, velocities, products, strict=True):
            arrays = common | {properties.R: x, VELOCITIES: v, CHARGE_PRODUCTS: product}
            samples.append(Structure(arrays, center=np.zeros(3), volume=0.0))
        with torch.no_grad():
            outputs = self.model(cast_batch(join(samples), next(self.model.parameters()).dtype))
        return {k: v.double().numpy().reshape(positions.shape) for k, v in outputs.items()}
