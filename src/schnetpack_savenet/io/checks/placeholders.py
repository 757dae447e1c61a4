"""This finds forces and stresses of exactly 0 that only stand in for missing labels.

Perfect crystals and relaxed structures have honest zeros. So a zero counts as a placeholder only
where other frames of the same atoms show that the structure cannot be at rest.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from ase import Atoms

from ..labels import ENERGY, FORCES, STRESS, Label
from ..options import spelled
from .census import Census, ReadRow, Row, spread_out
from .geometry import BONDED, MIN_VIBRATION, Pairs

_MAX_SUSPECTS = 8
_MIN_PEERS, _MAX_PEERS = 3, 24
_MAX_STRETCH = 0.25  # A bond that changes by a larger share of its length is broken.
_MIN_STRAINED_CELLS = 5  # Fewer could be other lattices, as bcc and fcc are of one atom.
_SAME_LENGTH = 0.01  # Å


def placeholder_fault(census: Census, rows: np.ndarray, read: ReadRow) -> tuple[int, str] | None:
    """Return one of `rows` whose zeros are placeholders, and what to say of it, if there is one."""
    read = cache(read)
    no_forces = rows[census.largest_forces[rows] == 0]
    if (row := _vibrating(census, no_forces, rows, read)) is not None:
        return row, _message(FORCES, "its atoms are not at rest", len(no_forces))
    no_stress = rows[census.largest_stresses[rows] == 0]
    if (row := _strained(census, no_stress, read)) is not None:
        return row, _message(STRESS, "its cell is strained", len(no_stress))
    return None


def _message(label: Label, cause: str, count: int) -> str:
    return (
        f"it has exactly 0 for its {label.name} although {cause}, and {count} frames have such "
        f"zeros; remove the placeholders, mark them with config_{label.name}_weight=0, or give "
        + spelled(f"{label.name}_key", "none")
    )


def _vibrating(census: Census, suspects: np.ndarray, rows: np.ndarray, read: ReadRow) -> int | None:
    """Return a suspect whose bonds are away from their rest, if most that can be judged are."""
    verdicts = {}
    for index in spread_out(suspects, _MAX_SUSPECTS).tolist():
        atoms = read(index).atoms
        pairs = Pairs.of(atoms)
        if _is_symmetric(atoms, pairs):
            continue
        alike = rows[(census.species_of[rows] == census.species_of[index]) & (rows != index)]
        peers = [read(each) for each in spread_out(alike, _MAX_PEERS).tolist()]
        if (verdict := _vibrates(read(index), pairs.once(), peers)) is not None:
            verdicts[index] = verdict
    vibrating = [index for index, verdict in verdicts.items() if verdict]
    return vibrating[0] if 2 * len(vibrating) > len(verdicts) else None


def _is_symmetric(atoms: Atoms, pairs: Pairs) -> bool:
    """Say whether many atoms have the same surroundings as another, as no thermal motion leaves."""
    crowding = np.sort(np.bincount(pairs.i, pairs.stretches**-4.0, len(atoms)))
    n_repeats = np.count_nonzero(np.diff(crowding) < 1e-3 / len(atoms) ** 1.5)
    return bool(n_repeats >= len(atoms) / 4)


def _vibrates(row: Row, pairs: Pairs, peers: Sequence[Row]) -> bool | None:
    """Say whether a frame's bonds are as far from their usual lengths as those of moving frames.

    Only peers with the same bonds count. With too few of those, the answer is None.
    """
    bonds = Pairs(*(each[pairs.stretches < BONDED] for each in pairs))
    if not len(bonds.i):
        return None
    alike, changes = [], []
    for peer in peers:
        if np.array_equal(peer.atoms.numbers, row.atoms.numbers):
            change = _lengths_in(peer.atoms, row.atoms, bonds) - bonds.distances
            if (abs(change) < _MAX_STRETCH * bonds.distances).all():
                alike.append(peer.labels)
                changes.append(change)
    if len(alike) < _MIN_PEERS:
        return None
    moving = [each for each in alike if ENERGY.name in each and np.any(each.get(FORCES.name, 0))]
    energy = row.labels.get(ENERGY.name, np.inf)
    if moving and all(energy < each[ENERGY.name] for each in moving):
        return False  # It may be the minimum that they move about.
    usual = np.median(changes, axis=0)
    typical_offset = np.median(np.linalg.norm(changes - usual, axis=1))
    is_typical = np.linalg.norm(usual) > typical_offset / 2
    return bool(is_typical and np.median(abs(usual)) > MIN_VIBRATION)


def _lengths_in(peer: Atoms, atoms: Atoms, bonds: Pairs) -> np.ndarray:
    """Return the lengths that the bonds of `atoms` have in `peer`, without its cell's strain."""
    shifts = peer.positions - atoms.positions
    moves = shifts[bonds.j] - shifts[bonds.i]
    if atoms.pbc.any():
        shifts = peer.get_scaled_positions(wrap=False) - atoms.get_scaled_positions(wrap=False)
        moves = shifts[bonds.j] - shifts[bonds.i]
        moves[:, atoms.pbc] -= moves[:, atoms.pbc].round()
        moves = moves @ atoms.cell.complete().array
    return np.asarray(np.linalg.norm(bonds.vectors + moves, axis=1))


def _strained(census: Census, suspects: np.ndarray, read: ReadRow) -> int | None:
    """Return a suspect whose atoms keep their places in several cells that are a little apart."""
    if len(suspects) < _MIN_STRAINED_CELLS:
        return None
    species = census.species_of[suspects]
    sample = spread_out(suspects[species == np.bincount(species).argmax()], _MAX_PEERS).tolist()
    first, cells = read(sample[0]).atoms, set()
    for index in sample:
        atoms = read(index).atoms
        shifts = atoms.get_scaled_positions() - first.get_scaled_positions()
        if abs(shifts - shifts.round()).max() < 0.05:
            metric = np.sqrt(np.linalg.eigvalsh(atoms.cell.array @ atoms.cell.array.T))
            cells.add(tuple(np.round(metric / _SAME_LENGTH)))
        if len(cells) == _MIN_STRAINED_CELLS:
            return int(index)
    return None
