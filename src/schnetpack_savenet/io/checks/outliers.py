"""This finds the frames whose labels come from a failed calculation.

Statistics only name the suspects. A suspect is left out if its structure cannot explain its label,
so that honest high-energy frames, such as close dimers, stay in.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from ..labels import FORCES
from .census import Census, ReadRow, Row, spread_out
from .geometry import BONDED, Pairs

# A suspect is this far out: in multiples of the data's typical value, and in eV per atom or eV/Å.
_ENERGY_FACTOR, _MIN_ENERGY = 20.0, 1.0
_FORCE_FACTOR, _MIN_FORCE = 10.0, 30.0
# No atom gains or loses more by its bonds, in eV. Nor does ionising cost more per squared charge.
_MAX_BINDING, _MAX_IONISATION = 20.0, 30.0
_ZBL_MARGIN = 5.0  # ZBL is rough at the distances of bonds
_MIN_PEERS, _MAX_PEERS = 5, 24


def outliers(census: Census, read: ReadRow) -> dict[int, str]:
    """Return the rows to leave out, each with the reason."""
    return dict(_wild_forces(census, read)) | dict(_wild_energies(census, read))


def _wild_forces(census: Census, read: ReadRow) -> Iterator[tuple[int, str]]:
    largest = census.largest_forces
    if np.isnan(largest).all():
        return
    limit = max(_MIN_FORCE, _FORCE_FACTOR * float(np.nanmedian(largest)))
    for index in np.flatnonzero(largest > limit).tolist():
        atoms, labels = read(index)
        pairs = Pairs.of(atoms)
        _, repulsion = pairs.nuclear_repulsion(atoms.numbers)
        explained = _MIN_FORCE + _ZBL_MARGIN * np.bincount(pairs.i, repulsion, len(atoms))
        if (abs(labels[FORCES.name]).max(axis=1) > explained).any():
            yield index, f"its forces reach {largest[index]:.3g} eV/Å, with no atoms that close"


def _wild_energies(census: Census, read: ReadRow) -> Iterator[tuple[int, str]]:
    rows = np.flatnonzero(~np.isnan(census.energies))
    if len(rows) < 3:
        return
    species, all_species = census.species_of[rows], census.species
    excess = _excess_per_atom(census, rows)
    limit = np.clip(_ENERGY_FACTOR * np.median(abs(excess)), _MIN_ENERGY, _MAX_BINDING)
    is_suspect = abs(excess) > limit
    is_suspect |= (census.energies[rows] == 0) & (abs(excess) > _MIN_ENERGY)

    @cache
    def peers_of(kind: int) -> tuple[np.ndarray, float] | None:
        """Return how ordinary structures of a species are packed, and their usual excess."""
        places = np.flatnonzero((species == kind) & ~is_suspect)
        if len(places) < _MIN_PEERS:
            return None
        peers = (read(index) for index in spread_out(rows[places], _MAX_PEERS).tolist())
        packings = np.array([_packing(each, Pairs.of(each.atoms)) for each in peers])
        return packings, float(np.median(excess[places]))

    for place in np.flatnonzero(is_suspect).tolist():
        index, own = int(rows[place]), float(excess[place])
        row, energy = read(index), census.energies[index]
        pairs, n_atoms = Pairs.of(row.atoms), len(row.atoms)
        repulsion = pairs.nuclear_repulsion(row.atoms.numbers)[0].sum() / 2
        ionisation = _MAX_IONISATION * all_species[species[place]].charge ** 2
        lowest = -_MAX_BINDING - ionisation / n_atoms
        is_impossible = not lowest < own < -lowest + _ZBL_MARGIN * repulsion / n_atoms
        is_placeholder = energy == 0 and pairs.stretches.min(initial=np.inf) < BONDED
        is_unexplained = False
        if not (is_impossible or is_placeholder) and (peers := peers_of(species[place])):
            packings, usual = peers
            packing = _packing(row, pairs)
            above = (packing >= 0.98 * packings.min(axis=0)).all()
            below = (packing <= 1.02 * packings.max(axis=0)).all()
            is_unexplained = above and below and abs(own - usual) > limit
        if is_impossible or is_placeholder or is_unexplained:
            reason = f"its energy of {energy:.6g} eV is {abs(own):.3g} eV per atom from the others'"
            yield index, reason + ", which its structure does not explain"


def _packing(row: Row, pairs: Pairs) -> np.ndarray:
    """Describe a structure by its closest contact, its loosest atom, and its mean coordination."""
    nearest = np.full(len(row.atoms), 3.0)
    np.minimum.at(nearest, pairs.i, pairs.stretches)
    coordination = np.sum(1 / (1 + (pairs.stretches / BONDED) ** 8)) / len(row.atoms)
    return np.array([nearest.min(), nearest.max(), coordination])


def _excess_per_atom(census: Census, rows: np.ndarray) -> np.ndarray:
    """Return the rows' energies per atom, less a value for each element and electronic state.

    The fit minimises the absolute error, by reweighted least squares, so outliers cannot move it.
    """
    from scipy.sparse import csr_array, hstack

    sizes, species = census.sizes(), census.species_of[rows]
    states = [(round(each.charge), each.high_spin or 0) for each in census.species]
    columns = {state: number for number, state in enumerate(sorted(set(states)))}
    # Neutral singlets and doublets are the states that the others are measured from.
    entries = np.array([state != (0, 0) for state in states]) / sizes
    places = np.arange(len(sizes)), [columns[state] for state in states]
    design = hstack([census.shares(), csr_array((entries, places))], format="csr")
    design = design[:, np.unique(design.indices)]

    excess, weights = census.energies[rows] / sizes[species], np.ones(len(rows))
    for _ in range(40):
        totals = np.bincount(species, weights, len(sizes))
        moments = design.T @ np.bincount(species, weights * excess, len(sizes))
        normal = (design.T @ design.multiply(totals[:, None])).toarray()
        change = design @ np.linalg.lstsq(normal, moments, rcond=1e-13)[0]
        excess -= change[species]
        settled = abs(change).max() < 1e-3
        weights = 1 / np.maximum(abs(excess), 1e-2)
        if settled:
            break
    return excess
