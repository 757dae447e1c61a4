"""The encoder embeds the atoms, describes their pairs, and applies the layers in turn."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from schnetpack import properties
from torch import Tensor, nn

from ..compiler import BACKENDS, Compiled, Pairs, full_precision, has_hooks
from ..io.limits import N_ELEMENTS
from ..keys import PROGRESS, SCALARS, SUMMED_GRADIENTS, VECTORS
from ..protocols import DataSummary, Needs
from .angular import PowerSpectrum
from .extras import ExtraInputs
from .frame import from_local_centroid, from_structure_centroid, pair_frame
from .layer import NORM_EPSILON, Geometry, Layer
from .moment import MomentLayer
from .noise import NOISY_SHARE, DirectionNoise

# The data settle "auto" as one of these. Until then, the network has the larger of each.
# - A third layer takes a tenth off a molecule's force error. On crystals it gains 3%, and slows a
#   large simulation by half.
# - Degree 6 lowers the force error of a bcc metal by a fifth. A molecule gains nothing by it.
# - Atoms with many neighbours need more room: a bound of 1 adds 6% to silicon's force error.
_MOLECULAR: dict[str, Any] = {"n_interactions": 3, "max_degree": 2, "feature_bound": 1.0}
_PERIODIC: dict[str, Any] = {"n_interactions": 2, "max_degree": 6, "feature_bound": 3.0}


class SaVeNet(nn.Module):
    """This is a SchNetPack representation, which is built and called like PaiNN.

    It adds `scalar_representation` (n_atoms, C) and `vector_representation` (n_atoms, 3, C) to
    its inputs.
    """

    def __init__(
        self,
        n_atom_basis: int,
        n_interactions: int | str,
        radial_basis: nn.Module,
        cutoff_fn: nn.Module,
        frame: str = "local",
        chiral: bool = False,
        direction_noise: float = 0.1,
        vector_activation: bool = True,
        vector_dropout: float = 0.0,
        norm_epsilon: float = NORM_EPSILON,
        nuclear_embedding: nn.Module | None = None,
        electronic_embeddings: Sequence[nn.Module] | None = None,
        backend: str = "auto",
        extra_inputs: Mapping[str, int] | None = None,
        moments: bool = False,
        max_degree: int | str = 2,
        feature_bound: float | str = 1.0,
    ) -> None:
        """
        Args:
            n_atom_basis: the number of channels, C.
            n_interactions: the number of layers. "auto" is 2 for periodic data, and else 3.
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
            moments: whether each layer also sums a moment of rank two, which the paper does not.
            max_degree: above 2, the starting scalars get the neighbours' power spectrum for the
                degrees from 3 up to this. "auto" is 6 for periodic data, and else 2.
            feature_bound: with moments, the length at which the atom-wise block saturates vectors
                and moments. "auto" is 3 for periodic data, and else 1.
        """
        super().__init__()
        for name, value, choices in [
            ("frame", frame, ("local", "centroid")),
            ("backend", backend, BACKENDS),
        ]:
            if value not in choices:
                raise ValueError(f"{name} is {value!r}, expected one of {', '.join(choices)}")
        given = {
            "n_interactions": n_interactions,
            "max_degree": max_degree,
            "feature_bound": feature_bound,
        }
        self._unsettled = [name for name, value in given.items() if value == "auto"]
        given |= {name: max(_MOLECULAR[name], _PERIODIC[name]) for name in self._unsettled}
        n_interactions, degree = int(given["n_interactions"]), int(given["max_degree"])
        bound = float(given["feature_bound"])
        if n_atom_basis < 1 or n_interactions < 1:
            raise ValueError(
                f"n_atom_basis ({n_atom_basis}) and n_interactions ({n_interactions}) "
                "must be at least 1"
            )
        if not 0 <= vector_dropout < 1:
            raise ValueError(f"vector_dropout is {vector_dropout}, expected 0 or more and under 1")
        if not norm_epsilon > 0:
            raise ValueError(f"norm_epsilon is {norm_epsilon}, expected more than 0")
        if not 0 < bound < math.inf:
            raise ValueError(f"feature_bound is {feature_bound}, expected a number above 0")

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
        self.frame_map = nn.Linear(n_frame, n_atom_basis, bias=False)  # phi_b, for all layers
        kind = partial(MomentLayer, bound=bound) if moments else Layer
        self.layers = nn.ModuleList(
            kind(n_atom_basis, n_rbf, vector_activation, vector_dropout, norm_epsilon)
            for _ in range(n_interactions)
        )
        self.spectrum = None
        if degrees := range(3, degree + 1):
            self.spectrum = PowerSpectrum(n_atom_basis, n_rbf, degrees, norm_epsilon)
        outside = "embedding", "electronic_embeddings", "direction_noise"
        self._compiled_encode = Compiled(self.encode, untraced=outside)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        numbers = inputs[properties.Z]
        s = self.embed(inputs)
        v = self.direction_noise(numbers, inputs.get(PROGRESS))  # Eq. 2
        s, v = self.extras.add_to_features(inputs, s, v)

        pairs = Pairs(
            n_atoms=len(numbers),
            i=inputs[properties.idx_i].long(),
            j=inputs[properties.idx_j].long(),
            vectors=inputs[properties.Rij],
            cutoff=self.cutoff,
            gradients_are_summed=SUMMED_GRADIENTS in inputs,
        )
        from_centroid = from_structure_centroid(inputs) if self.frame == "centroid" else None
        inputs[SCALARS], inputs[VECTORS] = self._compiled_encode(
            pairs,
            s,
            v,
            from_centroid,
            self._first_phi_by_element(numbers),
            *self.extras.pair_inputs(inputs),
            backend=self.backend,
        )
        return inputs

    def embed(self, inputs: dict[str, Tensor]) -> Tensor:
        """Return the starting scalars, (n_atoms, C)."""
        s: Tensor = self.embedding(inputs[properties.Z])
        for embedding in self.electronic_embeddings:
            s = s + embedding(s, inputs)
        return s

    def encode(
        self,
        pairs: Pairs,
        s: Tensor,
        v: Tensor | None = None,
        from_centroid: Tensor | None = None,
        first_phi: Tensor | None = None,
        pair_scalars: Tensor | None = None,
        pair_vectors: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the scalars and the vectors after all layers.

        Args:
            pairs: those within the cutoff, and perhaps more.
            s: (n_atoms, C) the starting scalars.
            v: (n_atoms, 3, C) the starting vectors, or None for zeros.
            from_centroid: (n_atoms, 3) for Eq. 1, or None to use each atom's local centroid.
            first_phi: the first layer's `message(s)`, if the caller has it.
            pair_scalars: (n_pairs, n) extra inputs, which join the radial basis.
            pair_vectors: (n_pairs, 3, n) extra inputs, which join the vectors of Eq. 1.
        """
        envelope = pairs.evaluate(self.cutoff_fn)[:, None]
        if from_centroid is None:
            from_centroid = from_local_centroid(pairs, envelope)
        beta = torch.stack(pair_frame(pairs, from_centroid, self.chiral), dim=2)  # Eq. 1
        if pair_vectors is not None:
            beta = torch.cat([beta, pair_vectors], dim=2)
        if pair_scalars is None:
            basis = pairs.expand(self.radial_basis)
        else:
            basis = pairs.expand(self._basis_with_scalars, pair_scalars)
        with full_precision(s):
            geometry = Geometry(pairs, basis * envelope, self.frame_map(beta))

        if self.spectrum is not None:
            s = self.spectrum(s, geometry)
        if v is None:
            v = torch.stack([torch.zeros_like(s)] * 3, dim=1)
        for number, layer in enumerate(self.layers):
            s, v = layer(s, v, geometry, first_phi if number == 0 else None)  # Eq. 3 to 6
        return s, v

    def _basis_with_scalars(self, distances: Tensor, pair_scalars: Tensor) -> Tensor:
        return self.extras.join_basis(self.radial_basis(distances), pair_scalars)

    def _first_phi_by_element(self, numbers: Tensor) -> Tensor | None:
        """Run the first layer's perceptron once for each element, where atoms differ in no more."""
        pays_off = numbers.is_cpu and len(numbers) > N_ELEMENTS and self.backend != "torch"
        if not pays_off or self.electronic_embeddings or self.extras.scalars or self.spectrum:
            return None
        if has_hooks(self):  # They expect a row for each atom.
            return None
        elements, kinds = numbers.unique(return_inverse=True)
        phi: Tensor = self.layers.get_submodule("0.message")(self.embedding(elements))
        return phi.index_select(0, kinds)

    # The rest tells training and inference about this representation; see `protocols`.

    @property
    def needs(self) -> Needs:
        noise_ends = NOISY_SHARE if self.direction_noise.amplitude else 0.0
        return Needs(other_inputs=self.extras.in_use, progress_until=noise_ends)

    @property
    def is_local(self) -> bool:
        return self.frame == "local" and not self.extras.in_use

    def local_arguments(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        s, phi = self.embed(inputs), self._first_phi_by_element(inputs[properties.Z])
        # Ranks that exchange features must have the same graph, however many atoms each has.
        if phi is None and self.spectrum is None:
            phi = self.layers.get_submodule("0.message")(s)
        return s, phi

    def adapt(self, data: DataSummary) -> dict[str, Any]:
        values = _PERIODIC if data.is_periodic else _MOLECULAR
        settled, self._unsettled = {name: values[name] for name in self._unsettled}, []
        if "max_degree" in settled and not data.is_periodic:
            self.spectrum = None
        self.n_interactions = settled.get("n_interactions", self.n_interactions)
        self.layers = self.layers[: self.n_interactions]
        for layer in self.layers:
            if isinstance(layer, MomentLayer):
                layer.bound = settled.get("feature_bound", layer.bound)
        return settled

    @property
    def embedding_width(self) -> int:
        return self.n_atom_basis

    @property
    def replayable_parts(self) -> list[nn.Module] | None:
        if not self.is_local:
            return None
        parts = [self.cutoff_fn, self.embedding, *self.electronic_embeddings]
        # Kernels in float32 read a table in place of the basis.
        has_table = self.backend != "torch" and self.frame_map.weight.dtype == torch.float32
        return parts if has_table else [*parts, self.radial_basis]
