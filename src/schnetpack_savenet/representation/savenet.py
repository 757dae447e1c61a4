"""SaVeNet: Aykent and Xia, "A Scalable Vector Network for Enhanced Molecular Representation
Learning", NeurIPS 2023. Equation numbers are the paper's."""

import math
from collections.abc import Mapping, Sequence
from typing import cast

import torch
from schnetpack import properties
from torch import Tensor, nn

from ..data.statistics import N_ELEMENTS
from ..ops import cpu, definition, fused
from ..ops.choice import BACKENDS, kernels_for
from ..ops.pairs import both_ways, mirrored
from ..ops.trial import Trial
from .extras import PAIR_SCALARS, PAIR_VECTORS, ExtraInputs, PairBasis
from .frame import edge_frame, from_local_centroid, from_structure_centroid
from .layers import Layer, run_layers

type Operators = definition.Operators | fused.Operators

# The input that asks for direction noise: how much of it is left, as a tensor of one number. As an
# input, and not an attribute, it can change between the replays of a CUDA graph.
NOISE_LEFT = "_direction_noise"
_SUMMED_GRADIENTS = "_summed_pair_gradients"


def allow_summed_gradients(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Mark a batch whose gradients by pair vectors are only summed, as for forces and stress.

    One direction of a pair may then get the gradient of both, so that they can share their filter.
    """
    inputs[_SUMMED_GRADIENTS] = torch.ones((), dtype=torch.bool, device="cpu")
    return inputs


def noise_left(progress: float) -> float:
    """It falls from 1 to 0 over the first quarter of a run."""
    return max(0.0, 1 - 4 * progress)


class DirectionNoise(nn.Module):
    """Eq. 2: a learned direction per element and channel, from which the vectors start.

    It breaks rotation symmetry, so it acts only in training mode, and only while the training task
    adds `NOISE_LEFT` to the inputs.
    """

    def __init__(self, n_channels: int, amplitude: float) -> None:
        super().__init__()
        self.amplitude = amplitude
        self.polar = nn.Parameter(torch.acos(2 * torch.rand(N_ELEMENTS, n_channels) - 1))
        self.azimuth = nn.Parameter(2 * math.pi * torch.rand(N_ELEMENTS, n_channels))

    def forward(self, numbers: Tensor, left: Tensor | None) -> Tensor | None:
        """(n_atoms,) -> (n_atoms, 3, C), or None for zeros."""
        if left is None or not self.amplitude or not self.training:
            return None
        sine = self.polar.sin()
        axes = [sine * self.azimuth.cos(), sine * self.azimuth.sin(), self.polar.cos()]
        return (self.amplitude * left * torch.stack(axes, dim=1)).index_select(0, numbers)


class SaVeNet(nn.Module):
    """A SchNetPack representation, built and called like PaiNN.

    It adds `scalar_representation` (n_atoms, C) and `vector_representation` (n_atoms, 3, C) to
    its inputs.
    """

    def __init__(
        self,
        n_atom_basis: int,
        n_interactions: int,
        radial_basis: nn.Module,
        cutoff_fn: nn.Module,
        frame: str = "local",
        chiral: bool = False,
        direction_noise: float = 0.1,
        vector_activation: bool = True,
        vector_dropout: float = 0.0,
        norm_epsilon: float = definition.NORM_EPSILON,
        nuclear_embedding: nn.Module | None = None,
        electronic_embeddings: Sequence[nn.Module] | None = None,
        backend: str = "auto",
        extra_inputs: Mapping[str, int] | None = None,
    ) -> None:
        """
        Args:
            n_atom_basis: the number of channels, C.
            n_interactions: the number of layers.
            radial_basis: expands distances into `radial_basis.n_rbf` functions.
            cutoff_fn: an envelope that reaches zero at `cutoff_fn.cutoff`.
            frame: the reference point of Eq. 1: "local", the centroid of an atom's neighbourhood,
                or "centroid", that of the whole structure, as in the paper.
            chiral: whether the axial vector of Eq. 1 enters the messages, as in the paper. Mirror
                images then get different predictions.
            direction_noise: the length of the starting vectors as training begins (Eq. 2).
            vector_activation: whether to apply Eq. 3.
            vector_dropout: the probability of dropping a vector's atom-wise update in training.
            norm_epsilon: what goes under the root of each vector's norm. More is smoother.
            nuclear_embedding: maps atomic numbers to (n_atoms, C); by default a learned table.
            electronic_embeddings: SchNetPack's embeddings of total charge or spin.
            backend: "fused" kernels, plain "torch", or "auto": fused wherever they can run.
                "triton" asks for the GPU's kernels on any device, as Triton's interpreter needs.
            extra_inputs: how many "atom_scalars", "atom_vectors", "pair_scalars" and
                "pair_vectors" the inputs have, under the keys of `extras`.
        """
        super().__init__()
        for name, value, choices in [
            ("frame", frame, ("local", "centroid")),
            ("backend", backend, BACKENDS),
        ]:
            if value not in choices:
                raise ValueError(f"{name} is {value!r}, expected one of {', '.join(choices)}")
        if n_atom_basis < 1 or n_interactions < 1:
            raise ValueError(
                f"n_atom_basis ({n_atom_basis}) and n_interactions ({n_interactions}) "
                "must be at least 1"
            )
        if not 0 <= vector_dropout < 1:
            raise ValueError(f"vector_dropout is {vector_dropout}, expected 0 or more and under 1")
        if not norm_epsilon > 0:
            raise ValueError(f"norm_epsilon is {norm_epsilon}, expected more than 0")

        self.norm_epsilon = norm_epsilon
        self.n_atom_basis, self.n_interactions = n_atom_basis, n_interactions
        self.frame, self.chiral, self.backend = frame, chiral, backend
        self.radial_basis, self.cutoff_fn = radial_basis, cutoff_fn
        self.cutoff = float(cutoff_fn.cutoff)  # type: ignore[arg-type]
        n_rbf = int(radial_basis.n_rbf)  # type: ignore[arg-type]

        if nuclear_embedding is None:
            nuclear_embedding = nn.Embedding(N_ELEMENTS, n_atom_basis)
        self.embedding = nuclear_embedding
        self.electronic_embeddings = nn.ModuleList(electronic_embeddings)
        self.direction_noise = DirectionNoise(n_atom_basis, direction_noise)
        self.extras = ExtraInputs(n_atom_basis, n_rbf, **extra_inputs or {})
        n_frame = (3 if chiral else 2) + self.extras.n_pair_vectors
        self.frame_map = nn.Linear(n_frame, n_atom_basis, bias=False)
        self.layers = nn.ModuleList(
            Layer(n_atom_basis, n_rbf, vector_activation, vector_dropout)
            for _ in range(n_interactions)
        )

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        ops, numbers = self._operators(inputs), inputs[properties.Z]
        s, x = self.embedding(numbers), None
        for embedding in self.electronic_embeddings:
            s = s + embedding(s, inputs)
        s, v = self.extras.start(inputs, s, self.direction_noise(numbers, inputs.get(NOISE_LEFT)))
        layers = cast(list[Layer], list(self.layers))
        by_element = not self.electronic_embeddings and self.extras.scalars is None
        if numbers.is_cpu and len(numbers) > N_ELEMENTS and by_element:
            # So far atoms differ only by element, so the first MLP runs once per element.
            elements, kinds = numbers.unique(return_inverse=True)
            x = ops.perceptron(self.embedding(elements), layers[0].message.weights())
            x = x.index_select(0, kinds)
        weights = [weight for layer in layers for weight in layer.weights()]
        if self.training and (dropout := layers[0].dropout):
            s, v = run_layers(ops, s, v, x, *weights, dropout=dropout)
        else:
            s, v = ops.apply(run_layers, s, v, x, *weights)
        inputs["scalar_representation"] = s
        inputs["vector_representation"] = cast(Tensor, v)
        return inputs

    def _operators(self, inputs: dict[str, Tensor]) -> Operators:
        n_atoms, r_ij = len(inputs[properties.Z]), inputs[properties.Rij]
        idx_i, idx_j = inputs[properties.idx_i].long(), inputs[properties.idx_j].long()
        sizes = 5, 13, self.n_atom_basis, self.frame_map.in_features
        settings = self.radial_basis, self.cutoff, self.norm_epsilon
        layout = sizes, type(self.radial_basis).__name__, str(self.radial_basis.n_rbf), settings[1:]
        kernels = kernels_for(r_ij, self.backend, layout, lambda: Trial.random(sizes, *settings))
        extras, weight = self.extras.pair_inputs(inputs), self.frame_map.weight
        may_share = kernels is cpu and (_SUMMED_GRADIENTS in inputs or not r_ij.requires_grad)
        if (half := mirrored(idx_i, idx_j, r_ij) if may_share else None) is not None:
            idx_i, idx_j = idx_i.index_select(0, half), idx_j.index_select(0, half)
            if self.frame == "local" and not extras:
                r_ij = r_ij.index_select(0, half)
                distances = torch.linalg.vector_norm(r_ij, dim=1)
                own = n_atoms, idx_i, idx_j, distances, self.cutoff_fn(distances)
                local, basis = fused.LocalFrame(r_ij, self.chiral), self.radial_basis
                return fused.Operators(
                    *own, local, weight, basis, self.norm_epsilon, self.cutoff, cpu
                )
            idx_i, idx_j = torch.cat([idx_i, idx_j]), torch.cat([idx_j, idx_i])
            r_ij = both_ways(r_ij, half, odd=True)
            extras = {key: both_ways(v, half, key == PAIR_VECTORS) for key, v in extras.items()}

        distances = torch.linalg.vector_norm(r_ij, dim=1)
        envelope = self.cutoff_fn(distances)
        if self.frame == "local":
            levers = from_local_centroid(n_atoms, idx_i, r_ij, envelope)
        else:
            levers = from_structure_centroid(inputs)
        frame = edge_frame(r_ij, distances, levers.index_select(0, idx_i), self.chiral)
        if PAIR_VECTORS in extras:
            frame = torch.cat([frame, extras[PAIR_VECTORS]], dim=2)
        basis = self.radial_basis
        if self.extras.basis is not None:
            basis = PairBasis(basis, self.extras.basis, extras[PAIR_SCALARS])

        pairs = (n_atoms, idx_i, idx_j, distances, envelope, frame, weight)
        options = (basis, self.norm_epsilon)
        if kernels:
            return fused.Operators(*pairs, *options, self.cutoff, kernels, half is not None)
        return definition.Operators(*pairs, *options)
