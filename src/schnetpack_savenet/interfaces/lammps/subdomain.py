"""This computes the energies, forces and virials of the atoms that one rank owns.

A rank lists every pair that has an own atom, so a pair across a border is on both sides. Sums over
neighbours are then complete for its own atoms, forwards and backwards. Only the features that a
pair reads from a ghost have to be sent, and no forces have to be sent back.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from ase import Atoms
from schnetpack import properties as keys

from ...compiler import NoKernelsError
from ...compiler.cpu.evaluator import Evaluator, Ghosts
from ...data.neighbors import PairFinder
from ...inference.native import evaluator_for
from ...inference.predictor import Predictor
from ...inference.skin import SKIN, is_covered
from ...io.limits import N_ELEMENTS
from ...units import conversion
from .halo import Halo

# A model's limits are checked on a stand-in with up to about this many atoms of each element.
_MOST_OF_AN_ELEMENT = 1000
_IMAGES = 128  # along one axis. The limits on a cell keep a pair's shift under half of this.


class Region(NamedTuple):
    """This is what a rank knows: its own atoms, and then images of those near them. It is in Å."""

    n_own: int
    tags: np.ndarray  # An image has the tag of its atom.
    numbers: np.ndarray
    positions: np.ndarray
    cell: np.ndarray  # of the whole system
    pbc: np.ndarray
    charge: float  # of the own atoms


class Shares(NamedTuple):
    """Each of these has a row for each own atom, in eV and Å."""

    energies: np.ndarray
    forces: np.ndarray
    virials: np.ndarray  # the derivatives by the strain, in Voigt's order


class Subdomain:
    """This runs a model on the CPU for one rank of `comm`. All ranks must call it together.

    Attributes:
        cutoff: the model's, in Å. A region must hold all images that are so near to an own atom.
    """

    def __init__(self, predictor: Predictor, comm: Any) -> None:
        energy, description = predictor.energy, predictor.description
        if energy is None or not energy.runs_natively:
            raise ValueError(
                "LAMMPS needs an energy from SaVeNet with frame=local and this package's heads"
            )
        if len(energy.model.representation.electronic_embeddings):
            raise ValueError(
                "the model takes the total charge or spin, which every atom's energy then depends "
                "on, so it cannot be divided among ranks; run it in ASE"
            )
        self._predictor, self._energy, self._comm = predictor, energy, comm
        self._length = conversion(description.distance_unit, "Ang")
        self._to_ev = conversion(description.units[energy.head.output_key], "eV")
        self.cutoff = description.cutoff * self._length
        self._finder = PairFinder(self.cutoff + SKIN, both_directions=False)
        self._identity: Hashable = None
        self._listed: dict[str, np.ndarray] = {}  # the geometry when the pairs were listed
        self._rows = np.empty(0, np.int64)  # of the region, for the atoms of the evaluator
        self._evaluator: Evaluator | None = None

    def __call__(self, region: Region) -> Shares:
        if not np.isfinite(region.positions).all():
            raise ValueError("the positions hold NaN or infinity")
        arrays = region.tags, region.numbers, region.pbc
        identity = region.n_own, region.charge, *(each.tobytes() for each in arrays)
        is_listed = identity == self._identity and is_covered(
            self._geometry(region), self._listed, self.cutoff, SKIN
        )
        if self._comm.allreduce(not is_listed):
            self._evaluator = None  # This frees the old memory first.
            self._check(region)
            self._list(region)
            self._identity, self._listed = identity, self._geometry(region)

        n_own, evaluator = region.n_own, self._evaluator
        if evaluator is None:
            return Shares(np.zeros(0), np.zeros((0, 3)), np.zeros((0, 6)))
        np.divide(region.positions.take(self._rows, axis=0), self._length, out=evaluator.positions)
        evaluator.cells[0] = region.cell / self._length
        evaluator.run()
        if (shortest := evaluator.shortest_distance * self._length) < self._finder.min_distance:
            raise ValueError(f"two atoms coincide: {shortest:.2g} Å apart")
        shares = Shares(
            (self._references + evaluator.results[0][:n_own]) * self._to_ev,
            evaluator.forces[:n_own] * (self._to_ev / self._length),
            evaluator.virials[:n_own] * self._to_ev,
        )
        if not np.isfinite(shares.energies.sum() + shares.forces.sum()):
            raise ValueError("the model gives NaN or infinity")
        return shares

    def pair_gradients(self, region: Region, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Return the last call's gradients by the vectors from own atoms `i` to the rows `j`.

        Each is that of the pair's two directions together.
        """
        assert self._evaluator is not None
        first, second, shifts, gradients = self._evaluator.pair_gradients()
        tags = region.tags[self._rows]
        by_tag = tags.argsort()
        atoms = by_tag[tags[by_tag].searchsorted(region.tags).clip(max=len(tags) - 1)]
        moved = region.positions - region.positions[self._rows[atoms]]
        images = np.rint(moved @ np.linalg.inv(region.cell))

        def names(starts: np.ndarray, ends: np.ndarray, shifts: np.ndarray) -> np.ndarray:
            codes: np.ndarray = (shifts @ [_IMAGES**2, _IMAGES, 1]).astype(np.int64)
            return (starts.astype(np.int64) * len(tags) + ends) * _IMAGES**3 + codes

        listed = np.concatenate([names(first, second, shifts), names(second, first, -shifts)])
        order = listed.argsort()
        found = order[listed[order].searchsorted(names(i, atoms[j], images[j]))]
        both_ways = np.concatenate([gradients, -gradients], dtype=np.float64)
        is_left_out = np.concatenate([first, second]) < region.n_own
        is_left_out[found] = False
        if np.abs(both_ways[is_left_out]).max(initial=0) > 1e-5:
            raise ValueError(
                "LAMMPS's neighbour list lacks pairs that the model needs; give special_bonds "
                "lj/coul 1 1 1, and no neigh_modify exclude"
            )
        return both_ways.take(found, axis=0) * (self._to_ev / self._length)

    def _geometry(self, region: Region) -> dict[str, np.ndarray]:
        """Return the listed atoms' positions about their mean, with the cell."""
        positions = region.positions.take(self._rows, axis=0)
        positions -= positions.sum(axis=0) / max(1, len(positions))
        return {keys.R: positions, keys.cell: region.cell[None], keys.pbc: region.pbc}

    def _check(self, region: Region) -> None:
        """Refuse what the calculator would refuse: an element, a formula, a cell or a charge."""
        own = np.bincount(region.numbers[: region.n_own], minlength=N_ELEMENTS)
        counts = self._comm.allreduce(own)
        counts = np.minimum(counts, _MOST_OF_AN_ELEMENT + counts % 2)
        stand_in = Atoms(np.repeat(np.arange(len(counts)), counts), pbc=region.pbc)
        if len(stand_in):
            charges = np.full(len(stand_in), self._comm.allreduce(region.charge) / len(stand_in))
            stand_in.set_initial_charges(charges)
            self._predictor.domain.conditions_of(stand_in)

    def _list(self, region: Region) -> None:
        """List the pairs, find the ghosts' owners, and make the evaluator."""
        n_own = region.n_own
        rows, pairs, shifts = self._search(region)
        needed = np.unique(pairs[pairs >= n_own])
        halo = Halo(self._comm, region.tags[:n_own], region.tags[rows[needed]])
        kept = np.concatenate([np.arange(n_own), needed[halo.order]])
        self._rows = rows[kept]
        if not n_own:
            return

        places = np.empty(len(rows), np.int64)
        places[kept] = np.arange(len(kept))
        i, j = places[pairs.T]
        arrays = {
            keys.Z: region.numbers[self._rows],
            keys.R: region.positions[self._rows] / self._length,
            keys.cell: region.cell[None] / self._length,
            keys.idx_m: np.zeros(len(kept), np.int64),
            keys.idx_i: i,
            keys.idx_j: j,
        }
        batch = {key: torch.from_numpy(np.ascontiguousarray(x)) for key, x in arrays.items()}
        self._references = self._energy.references(batch).numpy()[:n_own]
        ghosts = Ghosts(n_own, halo.fill)
        try:
            self._evaluator = evaluator_for(self._energy, batch, shifts, False, True, ghosts)
        except NoKernelsError as error:
            raise ValueError(f"LAMMPS needs the model's fused kernels, but {error}") from error

    def _search(self, region: Region) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a row of the region for each distinct atom, their pairs, and the pairs' shifts."""
        if not region.n_own:
            return np.zeros(0, np.int64), np.zeros((0, 2), np.int64), np.zeros((0, 3))
        rows = np.sort(np.unique(region.tags, return_index=True)[1])
        # Along an axis that the region does not span, it has only one image of each atom.
        spans = np.ptp(region.positions @ np.linalg.inv(region.cell), axis=0)
        repeats = region.pbc & (spans > 0.999)
        pairs, shifts = self._finder.with_shifts(region.positions[rows], region.cell, repeats)
        has_own = (pairs[:, 0] < region.n_own) | (pairs[:, 1] < region.n_own)
        return rows, pairs[has_own], shifts[has_own]
