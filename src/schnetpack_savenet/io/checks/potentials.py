"""Two crude potentials are fitted to forces here, for the checks to hold other labels against.

A pair potential serves any structure. Springs serve the frames of one vibrating molecule, and
follow its energy far more closely.
"""

from collections.abc import Sequence

import numpy as np
from ase.data import covalent_radii

from ..labels import FORCES
from ..limits import MIN_DISTANCE, N_ELEMENTS
from .census import Row
from .geometry import BONDED, CUTOFF, MIN_VIBRATION, Pairs

ROWS, COLUMNS = np.triu_indices(3)  # of the six components of a stress

_N_KINDS = 8  # The commonest pairs of elements get a potential each, and the others share one.
_CENTERS = np.linspace(np.log(0.7), np.log(3.0), 10)  # of the basis, in the log of the stretch
_MIN_SPRING_FRAMES = 8
_MAX_SPRING_ATOMS = 100


def pair_basis(frames: Sequence[Row]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the energies, forces and six virials of each basis function, on the last axis."""
    found = [Pairs.of(row.atoms).once() for row in frames]
    pairs = Pairs(*map(np.concatenate, zip(*found, strict=True)))
    numbers = np.concatenate([row.atoms.numbers for row in frames])
    sizes = np.array([len(row.atoms) for row in frames])
    frame = np.repeat(np.arange(len(frames)), [len(each.i) for each in found])
    first_atom = (sizes.cumsum() - sizes)[frame]
    i, j = pairs.i + first_atom, pairs.j + first_atom

    lighter, heavier = np.minimum(numbers[i], numbers[j]), np.maximum(numbers[i], numbers[j])
    elements = N_ELEMENTS * lighter + heavier
    ranks = np.argsort(np.argsort(-np.bincount(elements, minlength=1), kind="stable"))
    kinds = np.minimum(ranks[elements], _N_KINDS)
    n_kinds = int(kinds.max(initial=0)) + 1

    r, width = pairs.distances[:, None], _CENTERS[1] - _CENTERS[0]
    offsets = (np.log(pairs.stretches)[:, None] - _CENTERS) / width
    gaussians, fade = np.exp(-0.5 * offsets**2), 1 - (r / CUTOFF) ** 2
    values = gaussians * fade**2
    slopes = -gaussians * fade * (fade * offsets / (width * r) + 4 * r / CUTOFF**2)
    directions = pairs.vectors / r
    strains = pairs.vectors[:, ROWS] * directions[:, COLUMNS]

    def summed(
        owners: np.ndarray, count: int, factors: np.ndarray, terms: np.ndarray
    ) -> np.ndarray:
        from scipy.sparse import csc_array

        places = (owners * n_kinds + kinds, np.arange(len(owners) + 1))
        shape = count * n_kinds, len(owners)
        sums = [csc_array((factor, *places), shape=shape) @ terms for factor in factors.T]
        return np.stack([each.reshape(count, -1) for each in sums], axis=1)

    energies = summed(frame, len(frames), np.ones_like(r), values)[:, 0]
    on_first, on_second = (summed(each, len(numbers), directions, slopes) for each in (i, j))
    return energies, on_first - on_second, summed(frame, len(frames), strains, slopes)


def fit(basis: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """Return the weights of the basis functions, or None if they explain little of the labels."""
    known = ~np.isnan(labels.ravel())
    design, targets = basis.reshape(labels.size, -1)[known], labels.ravel()[known]
    normal = design.T @ design
    if targets @ targets < 1e-6 * len(targets) or normal.trace() < 1e-12:
        return None
    ridge = 1e-5 * normal.trace() / len(normal) * np.eye(len(normal))
    weights = np.linalg.solve(normal + ridge, design.T @ targets)
    unexplained = np.sum((targets - design @ weights) ** 2) / (targets @ targets)
    return weights if unexplained < 0.6 else None


def spring_energies(frames: Sequence[Row], species: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's energy by springs that are fitted to the forces, and its molecule.

    Frames are of one molecule if they share their species, their order of atoms and their bonds.
    Each molecule has a number, and its own zero of energy. The energy is NaN where springs fail.
    """
    molecules: dict[tuple[int, bytes, bytes], list[int]] = {}
    for index, (atoms, labels) in enumerate(frames):
        if FORCES.name in labels and not atoms.pbc.any() and len(atoms) <= _MAX_SPRING_ATOMS:
            key = species[index], atoms.numbers.tobytes(), _bonded(frames[index]).tobytes()
            molecules.setdefault(key, []).append(index)
    energies, molecule_of = np.full(len(frames), np.nan), np.zeros(len(frames), int)
    for number, members in enumerate(molecules.values()):
        if len(members) >= _MIN_SPRING_FRAMES:
            energies[members] = _fit_springs([frames[index] for index in members])
            molecule_of[members] = number
    return energies, molecule_of


def _bonded(row: Row) -> np.ndarray:
    """Return a matrix that says which atoms of a molecule are bonded. Each is to itself."""
    positions, radii = row.atoms.positions, covalent_radii[row.atoms.numbers]
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    return np.asarray(distances < BONDED * (radii[:, None] + radii))


def _fit_springs(frames: Sequence[Row]) -> np.ndarray | float:
    """Return the energies of a spring along each bond and across each angle, or else NaN."""
    bonded = _bonded(frames[0])
    if len(bonded) < 2 or not np.linalg.matrix_power(bonded, len(bonded)).all():
        return np.nan  # Springs would miss the energy between separate molecules.
    i, j = np.nonzero(np.triu(bonded @ bonded, 1))
    positions = np.array([row.atoms.positions for row in frames])
    vectors = positions[:, j] - positions[:, i]
    lengths = np.linalg.norm(vectors, axis=2).clip(min=MIN_DISTANCE)
    if np.median(lengths[:, bonded[i, j]].std(axis=0)) < MIN_VIBRATION:
        return np.nan  # In a scan or among conformers, the energy is in the torsions.

    # Each spring is a parabola in the inverse length, which is stiffer under compression.
    scale = (1 / lengths).std(axis=0).clip(min=1e-4)
    x = (1 / lengths - (1 / lengths).mean(axis=0)) / scale
    slopes = -1 / (lengths**2 * scale)
    by_energy, by_length = np.hstack([x, x**2]), np.hstack([slopes, 2 * x * slopes])

    ends = np.eye(len(bonded))[:, i] - np.eye(len(bonded))[:, j]  # (n_atoms, n_springs)
    directions = (vectors / lengths[:, :, None]).mT  # (n_frames, 3, n_springs)
    pulls = np.tile(directions, 2) * by_length[:, None]
    by_force = np.tile(ends, 2)[None, :, None] * pulls[:, None]
    weights = fit(by_force, np.array([row.labels[FORCES.name] for row in frames]))
    return np.nan if weights is None else np.asarray(by_energy @ weights)
