"""A CCN's index structures are receptive fields on the bond graph, built once per molecule.

An atom's field lists all atoms within some number of bonds, nearest first. So the field of a level
is the start of the next one's, and a member has the same place in all of them. No array holds an
index into its batch, so the arrays of several molecules are simply joined.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from schnetpack import properties
from schnetpack.transform import Transform
from torch import Tensor

from ..io.bonds import BONDS, HYDROGENS, N_BONDS, NO_BONDS, Indices, perceive

SIZES = "_field_sizes"  # (n_atoms, depth + 1): of the field at each radius
MEMBERS = "_field_members"  # field after field: a member's index, less that of the field's owner
# Each atom v has a row for all members a and b with b in the field of a. The columns are the
# places of a and b in v's field, that of b in a's, and the first level that promotes F_a[b] to v.
OVERLAPS = "_field_overlaps"
# This has such a row for members that are bonded or identical: their places, and the first level.
LINKS = "_field_links"
COUNTS = "_field_counts"  # (n_atoms, 2): how many overlaps and links each atom has

_INPUTS = properties.Z, properties.R, properties.n_atoms, properties.pbc, BONDS, N_BONDS, HYDROGENS
_BYTES_PER_INDEX = 100  # while the arrays are made


def spans(lengths: Indices) -> tuple[Indices, Indices]:
    """Return each element's run and its place in it, for consecutive runs of these lengths."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - starts_of(lengths)[run]


def starts_of(lengths: Indices) -> Indices:
    """Return where each of some consecutive runs of these lengths begins."""
    return np.cumsum(lengths) - lengths


def require_memory(n_bytes: float, limit: float, largest: int) -> None:
    """Refuse fields of up to `largest` atoms if their `n_bytes` are past `limit`, in GB."""
    if n_bytes > limit * 1e9:
        raise ValueError(
            f"receptive fields of up to {largest} atoms would take {n_bytes / 1e9:.3g} GB, past "
            f"model.representation.memory_limit={limit:g}. Fields grow with n_interactions: lower "
            "that or data.batch_size, or raise the limit"
        )


class ReceptiveFields(Transform):
    """This adds the arrays of the receptive fields to a structure, or to a whole batch.

    Fields reach `depth` bonds, and overlaps `n_levels`. `CCN` documents the other arguments.
    """

    is_preprocessor = True

    def __init__(
        self, n_levels: int, depth: int, order: int, bonds: str, geometry: bool, memory_limit: float
    ) -> None:
        super().__init__()
        self.n_levels, self.depth, self.order = n_levels, depth, order
        self.bonds, self.geometry, self.memory_limit = bonds, geometry, memory_limit

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        arrays = self.arrays({k: inputs[k].numpy(force=True) for k in _INPUTS if k in inputs})
        return inputs | {key: torch.from_numpy(value) for key, value in arrays.items()}

    def for_each(self, samples: Sequence[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
        """Return what `forward` would for each of many structures, in a fraction of the time."""
        joined = {}
        for key in _INPUTS:
            if key in samples[0]:
                joined[key] = np.concatenate([sample[key] for sample in samples])
        arrays = self.arrays(joined)
        n_atoms = joined[properties.n_atoms]
        per_atom = {MEMBERS: arrays[SIZES][:, -1]}
        if self.order:
            per_atom |= {OVERLAPS: arrays[COUNTS][:, 0], LINKS: arrays[COUNTS][:, 1]}
        results = [dict(sample) for sample in samples]
        for key, array in arrays.items():
            lengths = n_atoms
            if key in per_atom:
                lengths = np.add.reduceat(per_atom[key], starts_of(n_atoms))
            parts = torch.from_numpy(array).split(lengths.tolist())
            for result, part in zip(results, parts, strict=True):
                result[key] = part
        return results

    def arrays(self, inputs: Mapping[str, Any]) -> dict[str, Indices]:
        """Return the arrays of the fields, for one structure or several that are joined."""
        bonds, hydrogens = self._graph(inputs)
        n_atoms = len(hydrogens)
        owner, member, hops = self._search(bonds, n_atoms)
        shells = np.bincount(owner * (self.depth + 1) + hops, minlength=n_atoms * (self.depth + 1))
        sizes = shells.reshape(n_atoms, -1).cumsum(axis=1)
        arrays = {SIZES: sizes, MEMBERS: member - owner, HYDROGENS: hydrogens}
        if self.order:
            arrays |= self._overlaps(sizes, owner, member, hops)
        return arrays

    def _graph(self, inputs: Mapping[str, Any]) -> tuple[Indices, Indices]:
        """Return the bonds, given or perceived, and each atom's number of implicit hydrogens."""
        if np.any(inputs.get(properties.pbc, False)):
            raise ValueError("it is periodic, and a CCN works on the bond graphs of molecules only")
        numbers, n_atoms = inputs[properties.Z], inputs[properties.n_atoms]
        given = BONDS in inputs if self.bonds == "auto" else self.bonds == "given"
        if self.geometry or not given:  # which also checks the positions
            bonds = perceive(numbers, inputs[properties.R], spans(n_atoms)[0])
        if not given:
            return bonds, np.zeros(len(numbers), np.int64)
        if BONDS not in inputs:
            raise ValueError(NO_BONDS)
        first = np.repeat(starts_of(n_atoms), inputs[N_BONDS])
        return inputs[BONDS] + first[:, None], inputs[HYDROGENS]

    def _search(self, bonds: Indices, n_atoms: int) -> tuple[Indices, Indices, Indices]:
        """Return the owner, the member and the bonds between them, for each place in a field.

        The search is breadth first, from all atoms at once. It numbers a pair of atoms as
        `owner * n_atoms + member`.
        """
        both_directions = np.unique([bonds @ [n_atoms, 1], bonds @ [1, n_atoms]])
        sources, targets = np.divmod(both_directions, n_atoms)
        degrees = np.bincount(sources, minlength=n_atoms)
        first_bond = starts_of(degrees)
        shells = [np.empty(0, np.int64), np.arange(n_atoms) * (n_atoms + 1)]
        for _ in range(self.depth):
            owner, member = np.divmod(shells[-1], n_atoms)
            n_pairs = sum(map(len, shells)) + int(degrees[member].sum())
            require_memory(n_pairs * _BYTES_PER_INDEX, self.memory_limit, n_pairs // n_atoms)
            run, place = spans(degrees[member])
            reached = np.unique(owner[run] * n_atoms + targets[first_bond[member[run]] + place])
            # A step from one shell leads to the one before it, to itself, or to the next.
            known = np.sort(np.concatenate(shells[-2:]))
            shells.append(reached[_find(known, reached) < 0])
            if not len(shells[-1]):
                break
        owner, member = np.divmod(np.concatenate(shells), n_atoms)
        hops = np.repeat(np.arange(-1, len(shells) - 1), [len(each) for each in shells])
        order = np.argsort(owner, kind="stable")
        return owner[order], member[order], hops[order]

    def _overlaps(
        self, sizes: Indices, owner: Indices, member: Indices, hops: Indices
    ) -> dict[str, Indices]:
        n_atoms = len(sizes)
        starts = starts_of(sizes[:, -1])
        last = self.n_levels
        rows = np.flatnonzero(hops <= last)
        reach = sizes[member[rows], max(last - 1, 1)]
        require_memory(reach.sum() * _BYTES_PER_INDEX, self.memory_limit, int(sizes[:, last].max()))
        run, b_in_a = spans(reach)
        va = rows[run]
        v = owner[va]
        ab = starts[member[va]] + b_in_a

        pairs = owner[rows] * n_atoms + member[rows]
        order = np.argsort(pairs)
        found = _find(pairs[order], v * n_atoms + member[ab])
        vb = rows[order[found]]
        both = np.maximum(hops[va], hops[vb])  # the first level whose field has a and b
        table = np.stack([va - starts[v], vb - starts[v], b_in_a, np.maximum(both, hops[ab] + 1)])
        overlaps = (found >= 0) & (hops[ab] < last)
        links = (found >= 0) & (hops[ab] <= 1) & (self.order == 2)
        counts = [np.bincount(v[each], minlength=n_atoms) for each in (overlaps, links)]
        return {
            OVERLAPS: table.T[overlaps],
            LINKS: np.stack([*table[:2], both], axis=1)[links],
            COUNTS: np.stack(counts, axis=1),
        }


def _find(ordered: Indices, values: Indices) -> Indices:
    """Return where each value is in `ordered`, or -1."""
    places = np.searchsorted(ordered, values).clip(max=len(ordered) - 1)
    return np.where(ordered[places] == values, places, -1)
