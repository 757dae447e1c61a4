"""A model's representation and its energy head are compiled as one function of the pair vectors."""

from collections.abc import Sequence
from typing import Any

import torch
from schnetpack import properties as keys
from schnetpack.atomistic import PairwiseDistances
from schnetpack.model import NeuralNetworkPotential
from torch import Tensor, nn

from ..compiler import Pairs, Potential
from ..compiler.inputs import Argument
from ..heads.forces import stress_of
from ..heads.pooling import pairs_of, sum_per_structure
from ..keys import SCALARS, VECTORS, per_atom_key
from ..protocols import LocalEnergy, LocalFeatures, ReadsOnlyAtoms, declares
from .catalog import Request

type Tensors = dict[str, Tensor]


class Energy(nn.Module):
    """This is the part of a model that gives its energy. `Energy.of` says whether there is one.

    Attributes:
        potential: `forward`, compiled.
    """

    def __init__(self, model: NeuralNetworkPotential, head: Any) -> None:
        super().__init__()
        self.model, self.head = model, head
        self._other_heads = [each for each in model.output_modules if each is not head]
        self.dtype = next(model.parameters()).dtype
        self.potential = Potential(self.forward)

    @classmethod
    def of(cls, model: NeuralNetworkPotential, key: str) -> "Energy | None":
        """Return it for the output `key`, unless some module of the model needs plain torch."""
        representation = model.representation
        heads = [each for each in model.output_modules if key in getattr(each, "model_outputs", ())]
        others = [each for each in model.output_modules if each not in heads]
        is_possible = (
            type(model) is NeuralNetworkPotential
            and [type(each) for each in model.input_modules] == [PairwiseDistances]
            and not model.postprocessors
            and declares(representation, LocalFeatures, "is_local")
            and len(heads) == 1
            and declares(heads[0], LocalEnergy, "is_local")
            and all(declares(each, ReadsOnlyAtoms, "reads_only_atoms") for each in others)
        )
        return cls(model, heads[0]) if is_possible else None

    @property
    def runs_natively(self) -> bool:
        """This says whether the representation's back end allows the CPU's kernels."""
        return self.model.representation.backend in ("auto", "fused")

    def runs_in_triton(self, device: torch.device) -> bool:
        """Say whether the representation's back end asks for the GPU's kernels on that device."""
        backend = self.model.representation.backend
        return bool(backend == "triton" or (backend != "torch" and device.type == "cuda"))

    def by_triton(self, batch: Tensors, request: Request) -> Tensors:
        """Return the model's outputs for a batch, with any forces and stress."""
        batch = PairwiseDistances()(dict(batch))
        batch[keys.Rij].requires_grad_(request.has_derivatives)
        pairs = pairs_of(batch, self.model.representation.cutoff)
        n_results = 3 if request.needs_other_heads else 1
        with torch.no_grad():
            (excess, *features), gradient = self.potential(
                pairs, self.arguments(batch), n_results, request.has_derivatives
            )
            outputs = self.of_other_heads(batch, *features) if features else {}
            key, shares = self.head.output_key, self.references(batch) + excess
            outputs |= {key: sum_per_structure(batch, shares), per_atom_key(key): shares}
            if gradient is not None:
                forces = gradient.new_zeros(pairs.n_atoms, 3).index_add_(0, pairs.i, gradient)
                outputs[keys.forces] = forces.index_add_(0, pairs.j, gradient, alpha=-1)
                if request.has_stress:
                    outputs[keys.stress] = stress_of(batch, gradient)
        return outputs

    def arguments(self, batch: Tensors) -> Sequence[Argument]:
        """Return those of `forward` after the pairs. They do not depend on the positions."""
        with torch.no_grad():
            return *self.model.representation.local_arguments(batch), *self.head.constants(batch)

    def forward(
        self, pairs: Pairs, s: Tensor, first_phi: Tensor | None, *constants: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each atom's energy above its reference, and its scalars and vectors."""
        s, v = self.model.representation.encode(pairs, s, first_phi=first_phi)
        return self.head.excess(pairs, s, *constants), s, v

    def references(self, batch: Tensors) -> Tensor:
        """Return what each atom's energy is measured from, in float64."""
        references: Tensor = self.head.references[batch[keys.Z]]
        return references

    def of_other_heads(self, batch: Tensors, scalars: Tensor, vectors: Tensor) -> Tensors:
        """Return the outputs of the model's other heads."""
        outputs = batch | {SCALARS: scalars, VECTORS: vectors}
        with torch.no_grad():
            for head in self._other_heads:
                outputs = head(outputs)
        return outputs
