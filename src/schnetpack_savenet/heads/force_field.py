"""This head lets physics take over wherever the network has seen nothing like an atom's place.

An atom's share of the energy is the network's only among neighbours like those of training.

- Where a neighbour is closer than any was, or the atom is more crowded, the share passes to that of
  the free atom plus the nuclei's repulsion. The network fades out, so it cannot cancel that.
- Where the atom's last bond breaks, the share passes to that of the isolated atom, if it is known.
- The network cannot bind an atom much more strongly than the data do.

None of this acts on a training structure, so it costs no accuracy there.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from ase.data import covalent_radii
from schnetpack import properties
from torch import Tensor, nn

from ..compiler import OnPairs, Pairs
from ..data.module import CachedDataModule
from ..io.limits import N_ELEMENTS
from ..units import to_ase
from ..zbl import screened, screening
from .energy import EnergyHead, blend
from .pooling import pairs_of

# A pair's core begins at the smaller of these fractions of its shortest distance in training, and
# of the sum of its covalent radii. The network is gone when the pair is closer again by `_CORE`.
# A wider gap below the training set leaves the network room for a false minimum.
_OF_SHORTEST, _OF_RADII, _CORE = 0.95, 0.85, 0.3
# For a pair that training never had, it begins here, which is short of any bond.
_OF_RADII_IF_UNSEEN = 0.7
# The network fades between these multiples of an element's greatest crowding in training.
_CROWDED, _CRUSHED = 1.4, 2.2
# A bond begins to break at this multiple of the sum of the covalent radii, or at this multiple of
# the element's longest in training. It is broken at `_BROKEN` times that.
_STRETCHED, _OF_LONGEST, _BROKEN = 1.3, 1.1, 2.3
_LONGEST = 10.0  # With this limit on that multiple, an atom with no neighbour is always free.
_LEAST_DEPTH = 2.0  # eV


class _Constants(NamedTuple):
    """These are `EnergyHead`'s two constants of each atom, further ones, and one of each pair."""

    free: Tensor  # the energy of the isolated atom above the reference, or 0
    has_isolated: Tensor  # 1 where that is known
    radii: Tensor
    longest_bond: Tensor
    per_crowding: Tensor  # 1 over the greatest crowding in training, or 0
    charges: Tensor  # of the nuclei
    screening: Tensor
    core: Tensor  # for each pair


def _taper(pairs: Pairs) -> Tensor:
    """Return what is near 1 at the distances of bonds, and 0 at the cutoff, (n_pairs,)."""
    return 1 - (pairs.distances / pairs.cutoff).square().square()


def _crowding(pairs: Pairs) -> Tensor:
    """Return what grows steeply as an atom's neighbours come closer, (n_atoms,)."""
    return pairs.sum((pairs.cutoff / pairs.distances - 1).square())


def _bond(pairs: Pairs, radii: Tensor) -> Tensor:
    """Return about an atom's shortest distance over the sum of the two radii, (n_atoms,).

    It is a power mean, which grows without a kink as neighbours leave, to about 30 without any.
    """
    sums = pairs.at_receiver(radii) + pairs.at_sender(radii)
    # Capped, this cannot overflow, and still says that the bond is whole.
    closeness = (sums * _taper(pairs) / pairs.distances).clamp(0, 2)
    eighth_powers = pairs.sum(closeness.square().square().square())
    return eighth_powers.clamp(min=1e-12).sqrt().sqrt().rsqrt()


def _elements(batch: dict[str, Tensor]) -> Tensor:
    """Return the index of each pair's two elements in a flattened table, (n_pairs,)."""
    numbers, i, j = (batch[key] for key in (properties.Z, properties.idx_i, properties.idx_j))
    return (N_ELEMENTS * numbers).take(i) + numbers.take(j)


class ForceFieldHead(EnergyHead):
    """This `EnergyHead` has a repulsive core, and pays a bond's energy where the bond breaks."""

    shortest: Tensor  # (N_ELEMENTS, N_ELEMENTS) a pair's distance in training, or infinity
    core: Tensor  # (N_ELEMENTS, N_ELEMENTS) the distance at which its core begins
    most_crowded: Tensor  # (N_ELEMENTS,) in training, or 0
    longest_bond: Tensor  # (N_ELEMENTS,) in training, as a multiple of the sum of the radii
    depth: Tensor  # The network may lower a share by this much freely, and by twice it at most.
    length_unit: Tensor  # the model's, in Å
    energy_unit: Tensor  # the model's, in eV
    radii: Tensor  # (N_ELEMENTS,) in the model's unit
    replayable_parts = ()
    is_local = True

    def __init__(
        self,
        n_in: int,
        cutoff: float,
        output_key: str = properties.energy,
        n_hidden: int | None = None,
    ) -> None:
        super().__init__(n_in, cutoff, output_key, n_hidden)
        radii = torch.tensor(covalent_radii[:N_ELEMENTS], dtype=torch.float32)
        self.register_buffer("radii", radii)
        self.register_buffer("core", _OF_RADII_IF_UNSEEN * (radii[:, None] + radii))
        self.register_buffer("shortest", torch.full_like(self.core, torch.inf))
        self.register_buffer("most_crowded", torch.zeros_like(radii))
        self.register_buffer("longest_bond", torch.full_like(radii, _STRETCHED))
        self.register_buffer("depth", torch.tensor(_LEAST_DEPTH, dtype=torch.float64))
        self.register_buffer("length_unit", torch.ones((), dtype=torch.float64))
        self.register_buffer("energy_unit", torch.ones((), dtype=torch.float64))

    def datamodule(self, data: CachedDataModule) -> None:
        """Fit the references, and note the range of the training set."""
        super().datamodule(data)
        database, name = data.database, self.output_key
        length = to_ase(database.distance_unit)
        if name in database.load_properties:
            energy = to_ase(database.units[name])
        else:
            energy = to_ase(database.units.get(properties.forces)) * length
        self.length_unit.fill_(length)
        self.energy_unit.fill_(energy)
        self.radii = self.radii.new_tensor(covalent_radii[:N_ELEMENTS]) / length

        lowest = 0.0
        for batch in data.with_pair_vectors():
            numbers, pairs = batch[properties.Z], pairs_of(batch, self.cutoff)
            self.widen_range(batch)
            # An atom with no neighbour at all has no bond to measure.
            bonds = _OF_LONGEST * _bond(pairs, self.radii[numbers])
            bonds = bonds.where(_crowding(pairs) > 0, 0).to(self.longest_bond)
            self.longest_bond.scatter_reduce_(0, numbers, bonds.clamp(max=_LONGEST), "amax")
            if name in batch:
                fitted = batch[properties.idx_m].bincount(self.references[numbers])
                excess = (batch[name].flatten() - fitted) / batch[properties.n_atoms]
                lowest = min(lowest, float(excess.nan_to_num().min()))
        self.depth.fill_(_LEAST_DEPTH / energy - 2 * lowest)

    def widen_range(self, batch: dict[str, Tensor]) -> None:
        """Keep the core and the crowding clear of these structures, which will be trained on."""
        pairs = pairs_of(batch, self.cutoff)
        distances, crowding = pairs.distances.to(self.core), _crowding(pairs).to(self.core)
        self.shortest.view(-1).scatter_reduce_(0, _elements(batch), distances, "amin")
        self.most_crowded.scatter_reduce_(0, batch[properties.Z], crowding, "amax")
        self._place_core()

    def inherit(self, parent: nn.Module) -> None:
        """Widen the range to that of the model which is being fine-tuned."""
        if isinstance(parent, ForceFieldHead):
            self.shortest = self.shortest.minimum(parent.shortest)
            self.longest_bond = self.longest_bond.maximum(parent.longest_bond)
            self.most_crowded = self.most_crowded.maximum(parent.most_crowded)
            self.depth = self.depth.maximum(parent.depth * parent.energy_unit / self.energy_unit)
        else:  # Its range is unknown, so no bond may feel the core.
            shortest_bonds = _OF_RADII_IF_UNSEEN / _OF_SHORTEST * (self.radii[:, None] + self.radii)
            self.shortest = self.shortest.minimum(shortest_bonds)
        self._place_core()

    def _place_core(self) -> None:
        sums = self.radii[:, None] + self.radii
        if_seen = torch.minimum(_OF_SHORTEST * self.shortest, _OF_RADII * sums)
        self.core.copy_(if_seen.where(self.shortest.isfinite(), _OF_RADII_IF_UNSEEN * sums))

    def constants(self, inputs: dict[str, Tensor]) -> Sequence[Tensor | OnPairs]:
        """Return the fields of `_Constants`."""
        numbers, dtype = inputs[properties.Z], inputs[properties.R].dtype
        charges = torch.arange(N_ELEMENTS, dtype=self.radii.dtype, device=numbers.device)
        per_crowding = self.most_crowded.reciprocal().where(self.most_crowded > 0, 0)
        tables = [self.radii, self.longest_bond, per_crowding, charges, screening(charges)]
        core = OnPairs(self.core.take(_elements(inputs)).to(dtype))
        return *super().constants(inputs), *torch.stack(tables).to(dtype)[:, numbers], core

    def needs_adjusting(self, pairs: Pairs, learned: Tensor, *constants: Tensor) -> bool:
        with torch.no_grad():
            # The pairs keep their distances, which must not be left without a gradient.
            measures = self._measures(replace(pairs), learned, _Constants(*constants))
        return bool(torch.cat(measures).gt(0).any())

    def adjusted(self, pairs: Pairs, learned: Tensor, *constants: Tensor) -> Tensor:
        given = _Constants(*constants)
        intrusion, crush, breakage, sinkage = self._measures(pairs, learned, given)
        sunk = sinkage.clamp(min=0)
        tanh = 2 * torch.sigmoid(2 * sunk) - 1
        excess = blend(learned + (sunk - tanh) * self.depth, given.free, _switch(breakage))
        # These add up, so that one close neighbour suffices, and the sum passes 1 smoothly.
        unknown = _switch(pairs.sum(_ramp(intrusion)) + _ramp(crush))
        return blend(excess, given.free + self._repulsion(pairs, given), unknown)

    def _measures(self, pairs: Pairs, learned: Tensor, given: _Constants) -> list[Tensor]:
        """Each is up to 0 within the range of training, and 1 or more far outside it."""
        intrusion = (1 - pairs.distances / given.core) / _CORE
        crush = (_crowding(pairs) * given.per_crowding - _CROWDED) / (_CRUSHED - _CROWDED)
        stretch = _bond(pairs, given.radii) / given.longest_bond
        breakage = (stretch - 1) / (_BROKEN - 1) * given.has_isolated
        sinkage = -learned / self.depth - 1
        return [intrusion, crush, breakage, sinkage]

    def _repulsion(self, pairs: Pairs, given: _Constants) -> Tensor:
        """Return each atom's half of the repulsion between its nucleus and its neighbours'."""
        products = pairs.at_receiver(given.charges) * pairs.at_sender(given.charges)
        screenings = pairs.at_receiver(given.screening) + pairs.at_sender(given.screening)
        energies = screened(products, screenings, pairs.distances * self.length_unit, torch.exp)
        return pairs.sum(energies * _taper(pairs).square() / 2) / self.energy_unit


def _ramp(x: Tensor) -> Tensor:
    """Return about `x` where it is positive, and 0 elsewhere, with no kink between."""
    positive = x.clamp(min=0)
    return positive.square() / (positive + 0.02)


def _switch(x: Tensor) -> Tensor:
    """Rise from 0 to 1 as `x` does, with continuous first and second derivatives."""
    t = x.clamp(0, 1)
    return t**3 * (10 - 15 * t + 6 * t**2)
