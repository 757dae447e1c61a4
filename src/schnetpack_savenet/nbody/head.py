"""This head predicts where particles will be, and how fast they will move."""

import torch
from schnetpack import properties
from torch import Tensor, nn

from ..compiler import full_precision
from ..keys import SCALARS, VECTORS
from ..savenet.decoder import VectorDecoder
from .inputs import HANDEDNESS, VELOCITIES


class MotionHead(nn.Module):
    """This adds a displacement from the paper's equivariant decoder to free flight.

    A magnetic field turns a velocity by a cross product with an axial vector, which sums of vectors
    cannot do. So the decoder also gets the velocity crossed, once and twice, with learned axes.

    Args:
        n_in: the representation's number of channels.
        duration: the time to the predicted state.
        velocities: whether to give `final_velocities` as well as `positions`.
        n_products: how many products of each kind there are.
    """

    def __init__(
        self, n_in: int, duration: float = 1.0, velocities: bool = False, n_products: int = 8
    ) -> None:
        super().__init__()
        self.duration = duration
        self.model_outputs = ["positions", "final_velocities"] if velocities else ["positions"]
        self.factors = nn.Linear(n_in, n_products, bias=False)
        self.products = nn.Linear(3 * n_products, n_in, bias=False)
        self.decoders = nn.ModuleList(VectorDecoder(n_in, 2 * n_in) for _ in self.model_outputs)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        s, v = inputs[SCALARS], inputs[VECTORS]
        velocities = inputs[VELOCITIES]
        with full_precision(s):
            axes = self.factors(v)
            axes = axes * (1 + axes.square().sum(dim=1, keepdim=True)).rsqrt()
            axes = axes * inputs[HANDEDNESS][:, :, None]
            once = torch.linalg.cross(axes, velocities[:, :, None], dim=1)
            twice = torch.linalg.cross(axes, once, dim=1)
            carried = velocities[:, :, None].expand_as(axes)
            v = v + self.products(torch.cat([carried, once, twice], dim=2))
            changes = [decoder(s, v) for decoder in self.decoders]
        inputs["positions"] = inputs[properties.R] + self.duration * (velocities + changes[0])
        if len(changes) > 1:
            inputs["final_velocities"] = velocities + changes[1]
        return inputs
