"""On a CPU, a step of a simulation is one native call, from the positions to the forces.

While the same atoms come back, their list of pairs and all that follows from it are kept.
"""

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from schnetpack import properties as keys

from ..compiler import NoKernelsError, Pairs
from ..data.neighbors import SMALL, PairFinder
from ..keys import per_atom_key
from .catalog import Request
from .energy import Energy, Tensors
from .skin import are_covered
from .structures import Arrays, Structure, cast_batch, join

if TYPE_CHECKING:
    from ..compiler.cpu.evaluator import Evaluator, Ghosts

_FROM_VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])


def evaluator_for(
    energy: Energy,
    batch: Tensors,
    shifts: np.ndarray,
    with_features: bool,
    differentiate: bool,
    ghosts: "Ghosts | None" = None,
) -> "Evaluator":
    """Return the evaluator for a float64 batch that has one direction of each pair.

    Args:
        energy: the model's.
        batch: its offsets are not read.
        shifts: (n_pairs, 3) the image of each pair's atom j, in lattice vectors.
        with_features: whether the atoms' scalars and vectors are among the results.
        differentiate: whether to compute forces and virials.
        ghosts: those of a system that is divided among processes.
    """
    from ..compiler.cpu.evaluator import Evaluator  # A run on a GPU does without LLVM.

    names = keys.idx_i, keys.idx_j, keys.idx_m, keys.R, keys.cell
    i, j, structures, positions, cells = (batch[name].numpy() for name in names)
    vectors = positions.take(j, axis=0) - positions.take(i, axis=0)
    if len(cells) == 1:
        vectors += shifts @ cells[0]
    elif shifts.any():
        vectors += np.einsum("pk,pkl->pl", shifts, cells[structures[i]])
    dtype, cutoff = energy.dtype, energy.model.representation.cutoff
    rounded = torch.from_numpy(vectors).to(dtype)
    pairs = Pairs(len(positions), batch[keys.idx_i], batch[keys.idx_j], rounded, cutoff)
    cast = {key: x.to(dtype) if x.is_floating_point() else x for key, x in batch.items()}
    arguments = energy.arguments(cast)
    job = energy.potential.pass_for(pairs, arguments, 2, 3 if with_features else 1, differentiate)
    return Evaluator(job, pairs, shifts, structures, arguments, ghosts)


class _Listing:
    """This holds the pairs of some structures, and the evaluator for them."""

    def __init__(
        self,
        energy: Energy,
        structures: Sequence[Structure],
        finder: PairFinder,
        work: tuple[bool, bool],
    ) -> None:
        self.energy, self.structures = energy, structures
        # Small molecules get all their pairs, and so never need another list.
        self.is_complete = all(not x.is_periodic and x.n_atoms <= SMALL for x in structures)
        batch = join(structures)
        n_atoms = batch[keys.n_atoms].numpy()
        self._starts = n_atoms.cumsum() - n_atoms
        if self.is_complete:
            i, j = finder.all_pairs(n_atoms)
            shifts = np.zeros((len(i), 3))
        else:
            found = [finder.with_shifts(*x.geometry) for x in structures]
            ends = [pairs + first for (pairs, _), first in zip(found, self._starts, strict=True)]
            i, j = np.concatenate(ends).T.copy()
            shifts = np.concatenate([each for _, each in found])
        batch |= {keys.idx_i: torch.from_numpy(i), keys.idx_j: torch.from_numpy(j)}
        self.evaluator = evaluator_for(energy, batch, shifts, *work)
        self._references = energy.references(batch).double().numpy()
        self._key = energy.head.output_key

    def run(self, structures: Sequence[Structure], with_stress: bool) -> Arrays:
        """Return the model's outputs, with forces and stress, in its own units."""
        evaluator = self.evaluator
        np.concatenate([each.arrays[keys.R] for each in structures], out=evaluator.positions)
        if with_stress or not self.is_complete:
            np.concatenate([each.arrays[keys.cell] for each in structures], out=evaluator.cells)
        evaluator.run()
        excess, *features = evaluator.results
        shares = self._references + excess
        arrays = {
            self._key: np.add.reduceat(shares, self._starts),
            per_atom_key(self._key): shares,
            keys.forces: evaluator.forces,
        }
        if with_stress:
            volumes = np.array([each.volume or math.inf for each in structures])
            arrays[keys.stress] = (evaluator.virials / volumes[:, None])[:, _FROM_VOIGT]
        if features:
            batch = cast_batch(join(structures), self.energy.dtype)
            outputs = self.energy.of_other_heads(batch, *map(torch.from_numpy, features))
            arrays = {key: value.numpy() for key, value in outputs.items()} | arrays
        return arrays


class NativeSimulation:
    """This predicts with a model's compiled `Energy`."""

    def __init__(self, energy: Energy, cutoff: float, skin: float) -> None:
        self.energy, self.cutoff, self.skin = energy, cutoff, skin
        self._finder = PairFinder(cutoff + skin, both_directions=False)
        self._system: Hashable = None
        self._listing: _Listing | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeSimulation, (self.energy, self.cutoff, self.skin)

    def __call__(self, structures: Sequence[Structure], request: Request) -> Arrays | None:
        """Return the results, or None where the caller has to use torch, which names any fault."""
        work = request.needs_other_heads, request.has_derivatives
        system = work, *[each.identity for each in structures]
        if system != self._system or not self._is_listed(structures):
            self._system, self._listing = system, None  # This frees the old memory first.
            try:
                self._listing = _Listing(self.energy, structures, self._finder, work)
            except (ValueError, NoKernelsError):
                return None
        assert self._listing is not None
        if not all(each.is_finite for each in structures):
            return None
        outputs = self._listing.run(structures, request.has_stress)
        if self._listing.evaluator.shortest_distance < self._finder.min_distance:
            return None
        return {
            name: np.multiply(outputs[key], factor, dtype=np.float64)
            for name, key, factor in request.sources
        }

    def _is_listed(self, structures: Sequence[Structure]) -> bool:
        listing = self._listing
        if listing is None or not self.energy.potential.is_unchanged:
            return False
        return listing.is_complete or are_covered(
            structures, listing.structures, self.cutoff, self.skin
        )
