"""The network is a stack of levels of contractions, with a readout of every level."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from schnetpack import properties
from torch import Tensor, nn
from torch.nn import functional

from ..compiler import autocasting, full_precision
from ..compiler.cpu.workspace import borrow
from ..compiler.sparse import summed
from ..data.fields import COUNTS, LINKS, MEMBERS, OVERLAPS, SIZES, ReceptiveFields, require_memory
from ..io.bonds import HYDROGENS
from ..io.limits import N_ELEMENTS
from ..keys import SCALARS
from ..protocols import DataSummary, Needs
from ..units import to_ase
from .batch import Fields, Level
from .contractions import BY_ORDER, CONTRACTIONS
from .pairs import PairFeatures

_NO_FORCES = (
    "a CCN reads a bond graph, which changes in jumps as atoms move, so its energy has no "
    "meaningful derivatives. For forces, stress and Hessians, train SaVeNet"
)
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "leaky_relu": functional.leaky_relu,
    "silu": functional.silu,
}
_MAX_HYDROGENS = 4  # more count as so many


class CCN(nn.Module):
    """This is a SchNetPack representation of molecules. It adds `scalar_representation`."""

    def __init__(
        self,
        order: int,
        n_channels: int,
        n_interactions: int,
        n_atom_basis: int | None = None,
        geometry: bool = False,
        pair_features: bool = False,
        n_shells: int = 0,
        bonds: str = "auto",
        activation: str = "leaky_relu",
        memory_limit: float = 8.0,
        electronic_embeddings: Sequence[nn.Module] | None = None,
        mix_gain: float = 1.0,
    ) -> None:
        """Make an untrained network.

        Args:
            order: 0 for plain message passing; 1 or 2 for a vector or a matrix over each field.
            n_channels: C.
            n_interactions: the number of levels. A field reaches one bond further with each.
            n_atom_basis: the width of the result; by default C for each level, the zeroth included.
            geometry: whether distances are inputs, or the graph alone.
            pair_features: whether each level sees the elements of an atom and a member of its
                field, and how many bonds apart they are. With `geometry` it always does.
            n_shells: up to this many bonds away, the count of each element is an atom's input.
            bonds: "given" by SMILES or SDF, from covalent "radii", or "auto": given if they are.
            activation: "leaky_relu", as the authors have it, or "silu".
            memory_limit: in GB. A batch whose fields would need more is refused.
            electronic_embeddings: SchNetPack's embeddings of total charge or spin.
            mix_gain: a factor on the maps that mix the contractions. They start the same whatever
                it is, but an optimiser's step changes them by so much less.
        """
        super().__init__()
        for name, value, choices in [
            ("order", order, (0, 1, 2)),
            ("bonds", bonds, ("auto", "given", "radii")),
            ("activation", activation, tuple(_ACTIVATIONS)),
        ]:
            if value not in choices:
                raise ValueError(f"{name} is {value!r}, expected one of {choices}")
        if n_channels < 1 or n_interactions < 1 or n_shells < 0:
            raise ValueError(
                f"n_channels ({n_channels}) and n_interactions ({n_interactions}) must be at "
                f"least 1, and n_shells ({n_shells}) at least 0"
            )
        if not mix_gain > 0:
            raise ValueError(f"mix_gain is {mix_gain}, expected more than 0")
        self.mix_gain = mix_gain
        self.order, self.n_channels, self.n_interactions = order, n_channels, n_interactions
        self.n_atom_basis = n_atom_basis or (n_interactions + 1) * n_channels
        self.n_shells = n_shells
        self.activation = _ACTIVATIONS[activation]
        self.reach = n_interactions if order else 1  # of the rows that are ever listed
        depth = max(self.reach, n_shells)
        self.fields = ReceptiveFields(n_interactions, depth, order, bonds, geometry, memory_limit)

        # The rows are for the elements at 0, 1, ... bonds, and then for the numbers of hydrogens.
        self.embedding = nn.Embedding((n_shells + 1) * N_ELEMENTS + _MAX_HYDROGENS + 1, n_channels)
        self.embedding.weight.data[N_ELEMENTS : (n_shells + 1) * N_ELEMENTS] *= 0.1
        self.electronic_embeddings = nn.ModuleList(electronic_embeddings)
        n_terms = len(CONTRACTIONS[order])
        self.mixes = nn.ModuleList(
            nn.Linear(n_channels, n_terms * n_channels, bias=False) for _ in range(n_interactions)
        )
        # In second order, most terms also sum over an atom's three or so links.
        spread = (n_terms * n_channels * (4 if order == 2 else 1)) ** -0.5
        for weight in self.mixes.parameters():
            nn.init.normal_(weight, std=spread / mix_gain)
        self.biases = nn.ParameterList(torch.zeros(n_channels) for _ in range(n_interactions))
        paired = geometry or pair_features
        self.pairs = PairFeatures(n_channels, self.reach, geometry) if paired else None
        n_pair_maps = n_interactions if paired else 0
        self.pair_maps = nn.ModuleList(
            nn.Linear(n_channels, n_channels, bias=False) for _ in range(n_pair_maps)
        )
        self.readout = nn.Linear((n_interactions + 1) * n_channels, self.n_atom_basis)

    @property
    def needs(self) -> Needs:
        return Needs(
            neighbor_list=False,
            stated_bonds=self.fields.bonds == "given",
            transforms=[self.fields],
            why_no_derivatives=_NO_FORCES,
        )

    @property
    def embedding_width(self) -> int:
        return self.n_channels

    def adapt(self, data: DataSummary) -> dict[str, Any]:
        """Settle where the bonds come from in training, so that they always come from there."""
        if to_ase(data.distance_unit) != 1:
            raise ValueError(
                f"a CCN needs positions in Å, not {data.distance_unit}; set data.distance_unit=Ang"
            )
        if self.fields.bonds != "auto":
            return {}
        self.fields.bonds = "given" if data.has_bonds else "radii"
        return {"bonds": self.fields.bonds}

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        sums = [self._sum(level, features) for level, features in self.activations(inputs)]
        with full_precision(sums[0]):
            inputs[SCALARS] = self.readout(torch.cat(sums, dim=1))
        return inputs

    def activations(self, inputs: dict[str, Tensor]) -> Iterator[tuple[Level, Tensor]]:
        """Yield each level and its features (n, C), for n atoms, rows or entries by the order."""
        arrays = inputs if SIZES in inputs else self.fields(inputs)
        names = SIZES, MEMBERS, OVERLAPS, LINKS, COUNTS, HYDROGENS, properties.Z, properties.R
        host = {name: arrays[name].numpy(force=True) for name in names if name in arrays}
        is_double = self.readout.weight.dtype == torch.float64
        fields = Fields(host, np.float64 if is_double else np.float32)
        self._require_memory(fields)

        level = fields.level(0)
        features = self._embed(fields, host[properties.Z], host[HYDROGENS])
        for embedding in self.electronic_embeddings:
            features = features + embedding(features, inputs)
        features = self.activation(features)
        yield level, features
        widest = fields.level(self.reach)
        pairs = self.pairs(widest, host[properties.Z], host[properties.R]) if self.pairs else None
        weights = zip(self.mixes.parameters(), self.biases, strict=True)
        for number, (mix, bias) in enumerate(weights, 1):
            last = level
            level = widest if number >= self.reach else fields.level(number)
            contraction = BY_ORDER[self.order](last, level)
            mixed = _mixed(features, self.mix_gain * mix).unflatten(1, (-1, self.n_channels))
            total = contraction(mixed) + bias
            if pairs is not None:
                total = total + self._pair_term(self.pair_maps[number - 1], pairs, widest, level)
            features = self.activation(total)
            yield level, features

    def _embed(self, fields: Fields, numbers: np.ndarray, hydrogens: np.ndarray) -> Tensor:
        shells = fields.level(self.n_shells)
        n_atoms = len(numbers)
        elements = shells.hops * N_ELEMENTS + numbers[shells.members]
        counts = (self.n_shells + 1) * N_ELEMENTS + np.minimum(hydrogens, _MAX_HYDROGENS)
        owners = np.concatenate([shells.rows[0], np.arange(n_atoms)])
        kinds = np.concatenate([elements, counts])
        return summed(owners, kinds, shells.ones(len(kinds)), n_atoms, self.embedding.weight)

    def _pair_term(self, linear: nn.Module, pairs: Tensor, widest: Level, level: Level) -> Tensor:
        """Return the pairs' features, each at its atom, its row, or all entries of that row."""
        owner, place = level.rows
        if level is not widest:
            pairs = _pick(np.arange(len(owner)), widest.first_row[owner] + place, level, pairs)
        term: Tensor = linear(pairs)
        if self.order == 0:
            return _pick(owner, np.arange(len(owner)), level, term, len(level.sizes))
        if self.order == 2:
            return _pick(np.arange(len(level.entries[0])), level.entries[0], level, term)
        return term

    def _sum(self, level: Level, features: Tensor) -> Tensor:
        """Sum each atom's rows or entries, and divide by the root of their number."""
        if self.order == 0 or level.number == 0:
            return features
        owner = np.repeat(np.arange(len(level.sizes)), level.sizes**self.order)
        weights = level.scale(self.order / 2)[owner]
        return summed(owner, np.arange(len(owner)), weights, len(level.sizes), features)

    def _require_memory(self, fields: Fields) -> None:
        """Refuse a batch past the memory limit, by an upper estimate from the sizes alone."""
        if self.order:
            sizes = fields.sizes[:, : self.n_interactions + 1].astype(float)
            values = (sizes**self.order).sum(axis=0)
            n_terms = len(CONTRACTIONS[self.order])
            features = 4 * self.n_channels * (2 * n_terms * values[-2] + 8 * values.sum())
            indices = 60 * self.order * (sizes[:, 1:] * sizes[:, :-1] ** self.order).sum()
            require_memory(features + indices, self.fields.memory_limit, int(sizes.max()))


def _pick(rows: np.ndarray, columns: np.ndarray, level: Level, x: Tensor, n: int = 0) -> Tensor:
    """Return the sums of `x[columns]` in `rows`, (n, C). By default n is the length of `rows`."""
    return summed(rows, columns, level.ones(len(rows)), n or len(rows), x)


def _mixed(features: Tensor, weight: Tensor) -> Tensor:
    """Apply the linear map that mixes the channels. Its result is a level's largest tensor."""
    if autocasting(features.device):
        return functional.linear(features, weight)
    return borrow(features, len(features), len(weight)).addmm_(features, weight.T, beta=0)
