"""This head gives a vector or a tensor for a structure, or a label of any shape for each atom."""

import math
from collections.abc import Sequence

import torch
from schnetpack import properties
from schnetpack.nn import CosineCutoff
from schnetpack.transform import Transform
from torch import Tensor, nn

from ..compiler import Compiled, Pairs, full_precision
from ..data.module import CachedDataModule
from ..data.statistics import each_atom, fit_elements, mean_over_atoms
from ..io.limits import N_ELEMENTS
from ..keys import SCALARS, VECTORS
from ..perceptron import perceptron
from ..protocols import Quantity
from ..savenet.decoder import VectorDecoder
from ..savenet.radial import GradedRBF
from .pooling import pairs_of, sum_per_structure

_N_CHANNELS, _N_RBF = 32, 12  # of a tensor's sums over neighbours


class _TensorDecoder(nn.Module):
    """This gives each atom a 3 x 3 tensor.

    Vectors vanish at a centre of symmetry, where a tensor need not be isotropic. So beside the
    products u w^T of an atom's own vectors, it gets sums of d d^T and v_j d^T over its neighbours.
    """

    def __init__(self, n_in: int, cutoff: float) -> None:
        super().__init__()
        self.basis, self.envelope = GradedRBF(_N_RBF, cutoff), CosineCutoff(cutoff)
        self.filter = nn.Linear(_N_RBF, 2 * _N_CHANNELS, bias=False)
        self.message = perceptron(n_in, n_in, _N_CHANNELS)
        self.mix = nn.Linear(n_in, 3 * _N_CHANNELS, bias=False)
        self.gates = perceptron(n_in, 2 * n_in, 3 * _N_CHANNELS + 1)
        self._compiled_sums = Compiled(self.sums)

    def sums(self, pairs: Pairs, phi: Tensor, v: Tensor) -> Tensor:
        """Return the sums over neighbours, (n_atoms, 9, C), with the rows one after the other."""
        basis = pairs.expand(self.basis) * pairs.evaluate(self.envelope)[:, None]
        eta_d, eta_v = self.filter(basis).chunk(2, dim=1)
        d = (pairs.vectors / pairs.distances[:, None])[:, :, None]
        left = d * (pairs.at_sender(phi) * eta_d)[:, None] + pairs.at_sender(v) * eta_v[:, None]
        return pairs.sum(torch.cat([row[:, None] * d for row in left.unbind(dim=1)], dim=1))

    def forward(self, s: Tensor, v: Tensor, pairs: Pairs) -> Tensor:
        u, w, sent = self.mix(v).chunk(3, dim=2)
        sums = self._compiled_sums(pairs, self.message(s), sent).unflatten(1, (3, 3))
        terms = torch.cat([sums, sums.transpose(1, 2), u[:, :, None] * w[:, None]], dim=3)
        gates = self.gates(s)
        isotropic = gates[:, -1, None, None] * torch.eye(3, dtype=s.dtype, device=s.device)
        total: Tensor = (
            isotropic + (terms * gates[:, None, None, :-1]).sum(dim=3) / _N_CHANNELS**0.5
        )
        return total


class PropertyHead(Transform):
    """Each atom has references[element] times the identity, plus `scale` times the network's value.

    Training fits the references and the scale. A vector has no references.

    Args:
        n_in: the representation's number of channels.
        output_key: the name of the property.
        shape: that of one value: [], [3] or [3, 3].
        per_atom: whether each atom has a value, and not the structure.
        extensive: whether a structure's value is the sum over its atoms, and not their mean.
        cutoff: that of the neighbour list, which a tensor needs.
        symmetric: whether a tensor equals its transpose.
        sum_rule: whether the atoms' values add up to the total charge times the identity, as
            partial charges and Born charges do, or for vectors to zero.
        elements: if only the atoms of some elements had labels, their atomic numbers.
    """

    references: Tensor
    scale: Tensor
    replayable_parts = ()

    def __init__(
        self,
        n_in: int,
        output_key: str,
        shape: Sequence[int] = (),
        per_atom: bool = False,
        extensive: bool = True,
        cutoff: float = 0.0,
        symmetric: bool = False,
        sum_rule: bool = False,
        elements: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.output_key, self.model_outputs, self.shape = output_key, [output_key], tuple(shape)
        self.per_atom, self.extensive, self.cutoff = per_atom, extensive, cutoff
        self.symmetric, self.sum_rule, self.elements = symmetric, sum_rule, elements
        self.decoder: nn.Module
        match self.shape:
            case ():
                self.decoder = perceptron(n_in, 2 * n_in, 1)
            case (3,):
                self.decoder = VectorDecoder(n_in, 2 * n_in)
            case (3, 3):
                self.decoder = _TensorDecoder(n_in, cutoff)
            case _:
                raise ValueError(f"shape is {list(shape)}, expected [], [3] or [3, 3]")
        self.register_buffer("identity", identity_of(self.shape), persistent=False)
        self.register_buffer("references", torch.zeros(N_ELEMENTS, dtype=torch.float64))
        self.register_buffer("scale", torch.ones((), dtype=torch.float64))

    @property
    def quantities(self) -> list[Quantity]:
        return [Quantity(self.output_key, per_atom=self.per_atom, elements=self.elements)]

    def datamodule(self, data: CachedDataModule) -> None:
        """Fit to the training labels. SchNetPack calls this before training."""
        name, identity = self.output_key, identity_of(self.shape)
        weights = each_atom if self.per_atom or self.extensive else mean_over_atoms
        # The references fit the isotropic parts. The scale is the spread, for each component and
        # atom, of what they leave of those, and of the other parts.
        batches, squares, count = [], 0.0, 0.0
        for batch in data.scan([name]):
            batch = as_lone_atoms(batch) if self.per_atom else batch
            values = batch[name].reshape(len(batch[properties.n_atoms]), -1)
            isotropic = values @ identity.flatten() / identity.sum().clamp(min=1)
            batches.append(batch | {name: isotropic})
            squares += float((values - isotropic[:, None] * identity.flatten()).square().nansum())
            count += float(
                weights(batch)[~isotropic.isnan()[batch[properties.idx_m]]].square().sum()
            )
        self.references, spread = fit_elements(lambda: batches, name, weights)
        spread = math.sqrt((spread**2 * float(identity.sum()) + squares / count) / identity.numel())
        self.scale.fill_(spread if spread > 1e-9 else 1.0)

    def inherit(self, parent: nn.Module) -> None:
        """Take the scale and the references that the parent's weights go with."""
        if isinstance(parent, PropertyHead):
            self.scale.copy_(parent.scale)
            self.references.copy_(parent.references.where(parent.references != 0, self.references))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        def spread_over(numbers: Tensor) -> Tensor:
            return numbers.view(-1, *[1] * len(self.shape))

        values = self.scale * self._learned(inputs).double()
        values = values + spread_over(self.references[inputs[properties.Z]]) * self.identity
        if self.symmetric:
            values = (values + values.mT) / 2
        totals, n_atoms = sum_per_structure(inputs, values), spread_over(inputs[properties.n_atoms])
        if not self.per_atom:
            values = totals if self.extensive else totals / n_atoms
        elif self.sum_rule:
            if properties.total_charge in inputs:
                totals = totals - spread_over(inputs[properties.total_charge]) * self.identity
            values = values - (totals / n_atoms)[inputs[properties.idx_m]]
        inputs[self.output_key] = values
        return inputs

    def _learned(self, inputs: dict[str, Tensor]) -> Tensor:
        s = inputs[SCALARS]
        if self.shape and VECTORS not in inputs:
            raise ValueError(
                f"{self.output_key} needs a representation with vectors, as SaVeNet is"
            )
        with full_precision(s):
            if self.shape == (3, 3):
                return self.decoder(s, inputs[VECTORS], pairs_of(inputs, self.cutoff))
            return self.decoder(s, inputs[VECTORS]) if self.shape else self.decoder(s).squeeze(1)


def identity_of(shape: Sequence[int]) -> Tensor:
    """Return the value of that shape which no rotation changes: 1, the zero vector, or I."""
    if len(shape) == 2:
        return torch.eye(3, dtype=torch.float64)
    return torch.full(tuple(shape), 0.0 if shape else 1.0, dtype=torch.float64)


def as_lone_atoms(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the batch with each atom as a structure of its own."""
    numbers = batch[properties.Z]
    own = {
        properties.idx_m: torch.arange(len(numbers)),
        properties.n_atoms: torch.ones_like(numbers),
    }
    return batch | own
