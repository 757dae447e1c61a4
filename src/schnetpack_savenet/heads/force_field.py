"""This head lets physics take over wherever the network has seen nothing like an atom's place.

An atom's share of the energy is the network's only among neighbours like those of training.

- Where a neighbour is closer than any was, or the atom is more crowded, the share passes to that of
  the free atom plus the nuclei's repulsion. The network fades out, so it cannot cancel that.
- Where the atom's last bond breaks, the share passes to that of the isolated atom, if it is known.
- The network cannot bind an atom much more strongly than the data do.

None of this acts on a training structure, so it costs no accuracy there.
"""

import torch
from ase.data import covalent_radii
from schnetpack import properties
from torch import Tensor, nn

from ..compiler import Pairs
from ..data.module import CachedDataModule
from ..io.limits import N_ELEMENTS
from ..units import to_ase
from ..zbl import zbl_energy
from .energy import EnergyHead

# A pair's core begins at the smaller of these fractions of its shortest distance in training, and
# of the sum of its covalent radii. The network is gone when the pair is closer again by `_CORE`.
_OF_SHORTEST, _OF_RADII, _CORE = 0.9, 0.85, 0.3
# For a pair that training never had, it begins here, which is short of any bond.
_OF_RADII_IF_UNSEEN = 0.7
# The network fades between these multiples of an element's greatest crowding in training.
_CROWDED, _CRUSHED = 1.4, 2.2
# A bond begins to break at this multiple of the sum of the covalent radii, or a tenth past the
# element's longest in training. It is broken at `_BROKEN` times that.
_STRETCHED, _BROKEN = 1.3, 2.3
_LONGEST = 10.0  # With this limit on that multiple, an atom with no neighbour is always free.
_SHARPNESS = 8  # of the mean that picks an atom's shortest bond
_LEAST_DEPTH = 2.0  # eV


class _Surroundings:
    """These measure how close and how far each atom's neighbours are."""

    def __init__(self, inputs: dict[str, Tensor], cutoff: float, radii: Tensor) -> None:
        self._numbers, self._radii = inputs[properties.Z], radii
        i, j = inputs[properties.idx_i], inputs[properties.idx_j]
        self.pairs = Pairs(len(self._numbers), i, j, inputs[properties.Rij], cutoff)
        self._reach = self.pairs.distances / cutoff

    @property
    def elements(self) -> Tensor:
        """This is the index of each pair's two elements in a flattened table, (n_pairs,)."""
        pairs, numbers = self.pairs, self._numbers
        return pairs.at_receiver(N_ELEMENTS * numbers) + pairs.at_sender(numbers)

    @property
    def taper(self) -> Tensor:
        """This is near 1 at the distances of bonds, and 0 at the cutoff, (n_pairs,)."""
        return 1 - self._reach.square().square()

    @property
    def crowding(self) -> Tensor:
        """This grows steeply as an atom's neighbours come closer, (n_atoms,)."""
        return self.pairs.sum((1 / self._reach - 1).square())

    @property
    def bond(self) -> Tensor:
        """This is about an atom's shortest distance over the sum of the two radii, (n_atoms,).

        It grows without a kink as neighbours leave, to about 30 when there is none.
        """
        pairs, radii = self.pairs, self._radii[self._numbers]
        sums = pairs.at_receiver(radii) + pairs.at_sender(radii)
        # Capped, this cannot overflow, and still says that the bond is whole.
        closeness = (sums * self.taper / pairs.distances).clamp(0, 2)
        return pairs.sum(closeness**_SHARPNESS).clamp(min=1e-12) ** (-1 / _SHARPNESS)


class ForceFieldHead(EnergyHead):
    """This `EnergyHead` has a repulsive core, and pays a bond's energy where the bond breaks."""

    shortest: Tensor  # (N_ELEMENTS, N_ELEMENTS) a pair's distance in training, or infinity
    core: Tensor  # (N_ELEMENTS, N_ELEMENTS) the distance at which its core begins
    most_crowded: Tensor  # (N_ELEMENTS,) in training, or 0
    longest_bond: Tensor  # (N_ELEMENTS,) in training, as a multiple of the sum of the radii
    depth: Tensor  # The network may lower a share by this much freely, and by twice it at most.
    units: Tensor  # (2,) the model's units of length and of energy, in Å and eV
    radii: Tensor  # (N_ELEMENTS,) in the model's unit
    replayable_parts = ()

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
        self.register_buffer("units", torch.ones(2, dtype=torch.float64))

    def datamodule(self, data: CachedDataModule) -> None:
        """Fit the references, and note the range of the training set."""
        super().datamodule(data)
        database, name = data.database, self.output_key
        length = to_ase(database.distance_unit)
        if name in database.load_properties:
            energy = to_ase(database.units[name])
        else:
            energy = to_ase(database.units.get(properties.forces)) * length
        self.units = self.units.new_tensor([length, energy])
        self.radii = self.radii.new_tensor(covalent_radii[:N_ELEMENTS]) / length

        lowest = 0.0
        for batch in data.with_pair_vectors():
            numbers, around = batch[properties.Z], self._surroundings(batch)
            self.widen_range(batch)
            # An atom with no neighbour at all has no bond to measure.
            bonds = (1.1 * around.bond).where(around.crowding > 0, 0).to(self.longest_bond)
            self.longest_bond.scatter_reduce_(0, numbers, bonds.clamp(max=_LONGEST), "amax")
            if name in batch:
                fitted = batch[properties.idx_m].bincount(self.references[numbers])
                excess = (batch[name].flatten() - fitted) / batch[properties.n_atoms]
                lowest = min(lowest, float(excess.nan_to_num().min()))
        self.depth.fill_(_LEAST_DEPTH / energy - 2 * lowest)

    def widen_range(self, batch: dict[str, Tensor]) -> None:
        """Keep the core and the crowding clear of these structures, which will be trained on."""
        around = self._surroundings(batch)
        distances, crowding = around.pairs.distances.to(self.core), around.crowding.to(self.core)
        self.shortest.view(-1).scatter_reduce_(0, around.elements, distances, "amin")
        self.most_crowded.scatter_reduce_(0, batch[properties.Z], crowding, "amax")
        self._place_core()

    def inherit(self, parent: nn.Module) -> None:
        """Widen the range to that of the model which is being fine-tuned."""
        if isinstance(parent, ForceFieldHead):
            self.shortest = self.shortest.minimum(parent.shortest)
            self.longest_bond = self.longest_bond.maximum(parent.longest_bond)
            self.most_crowded = self.most_crowded.maximum(parent.most_crowded)
            self.depth = self.depth.maximum(parent.depth * parent.units[1] / self.units[1])
        else:  # Its range is unknown, so no bond may feel the core.
            shortest_bonds = _OF_RADII_IF_UNSEEN / _OF_SHORTEST * (self.radii[:, None] + self.radii)
            self.shortest = self.shortest.minimum(shortest_bonds)
        self._place_core()

    def _place_core(self) -> None:
        sums = self.radii[:, None] + self.radii
        if_seen = torch.minimum(_OF_SHORTEST * self.shortest, _OF_RADII * sums)
        self.core.copy_(if_seen.where(self.shortest.isfinite(), _OF_RADII_IF_UNSEEN * sums))

    def shares(self, inputs: dict[str, Tensor]) -> Tensor:
        numbers, around = inputs[properties.Z], self._surroundings(inputs)
        learned = self.scale * self.learned(inputs)
        # Each of these is up to 0 within the range of training, and 1 or more far outside it.
        intrusion = (1 - around.pairs.distances / self.core.take(around.elements)) / _CORE
        most_crowded = self.most_crowded.where(self.most_crowded > 0, torch.inf)[numbers]
        crush = (around.crowding / most_crowded - _CROWDED) / (_CRUSHED - _CROWDED)
        breakage = torch.zeros_like(crush)
        if not numbers.is_cpu or self.has_isolated.any():
            stretch = around.bond / self.longest_bond[numbers]
            breakage = (stretch - 1) / (_BROKEN - 1) * self.has_isolated[numbers]
        sinkage = -learned / self.depth - 1

        references = self.references[numbers]
        measures = intrusion, crush, breakage, sinkage
        # A GPU must not be waited for. On a CPU, the rest is seldom needed.
        if numbers.is_cpu and not torch.cat(measures).gt(0).any():
            return references + learned

        sunk = sinkage.clamp(min=0)
        shares = references + learned + self.depth * (sunk - sunk.tanh())
        free = self.isolated.where(self.has_isolated, self.references)[numbers].double()
        shares = shares.lerp(free, _switch(breakage).double())
        # These add up, so that one close neighbour suffices, and the sum passes 1 smoothly.
        unknown = _switch(around.pairs.sum(_ramp(intrusion)) + _ramp(crush))
        return shares.lerp(free + self._repulsion(numbers, around), unknown.double())

    def _surroundings(self, inputs: dict[str, Tensor]) -> _Surroundings:
        return _Surroundings(inputs, self.cutoff, self.radii)

    def _repulsion(self, numbers: Tensor, around: _Surroundings) -> Tensor:
        """Return each atom's half of the repulsion between its nucleus and its neighbours'."""
        pairs, (length, energy), charges = around.pairs, self.units, numbers.double()
        ends = pairs.at_receiver(charges), pairs.at_sender(charges)
        energies = zbl_energy(*ends, pairs.distances.double() * length) / energy
        return pairs.sum(energies * around.taper.square() / 2)


def _ramp(x: Tensor) -> Tensor:
    """Return about `x` where it is positive, and 0 elsewhere, with no kink between."""
    positive = x.clamp(min=0)
    return positive.square() / (positive + 0.02)


def _switch(x: Tensor) -> Tensor:
    """Rise from 0 to 1 as `x` does, with continuous first and second derivatives."""
    t = x.clamp(0, 1)
    return t**3 * (10 - 15 * t + 6 * t**2)
