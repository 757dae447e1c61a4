"""These dynamics serve only to sample, so their masses are chosen to cover ground in few steps.

A molecule gets a matrix of masses that resembles its Hessian, so that its soft motions need not
wait for its bonds' vibrations. The distances in a flexible molecule then change twice as fast as
with equal masses. The matrix follows the positions, so their distribution is only near Boltzmann's.
"""

from collections.abc import Callable, Iterator

import numpy as np
from ase import Atoms, units
from ase.data import covalent_radii
from scipy.sparse.csgraph import connected_components

_MASS = 6.0
# With that mass, this step is near the longest at which a triple bond stays stable.
_TIME_STEP = 2.4 * units.fs
_FRICTION = 0.05  # per step
_MAX_ATOMS = 100  # for a matrix, whose root takes time as their cube
# In the model of the Hessian, a pair at the sum of its covalent radii is a spring of this many
# eV/Å². It is this much as stiff across its axis, and weakens at this rate as it is stretched.
_SPRING, _ACROSS, _DECAY = 30.0, 0.1, 4.0
_SOFTEST = 0.3  # eV/Å². Each atom has this stiffness besides.
_PHASE = 0.5  # The model's vibrations advance by this angle in a step.
_BONDED = 1.25  # times the sum of the covalent radii

Mobility = Callable[[np.ndarray], np.ndarray]


def bonded(molecule: Atoms) -> np.ndarray:
    """Return which pairs of atoms are bonded, (n_atoms, n_atoms)."""
    radii = covalent_radii[molecule.numbers]
    is_close = molecule.get_all_distances() < _BONDED * (radii[:, None] + radii)
    return np.asarray(is_close & ~np.eye(len(molecule), dtype=bool))


def start_moving(atoms: Atoms, temperature: float, rng: np.random.Generator) -> None:
    """Give the atoms equal masses, and velocities for that temperature in K."""
    atoms.set_masses(np.full(len(atoms), _MASS))
    speed = np.sqrt(units.kB * temperature / _MASS)
    atoms.set_velocities(rng.normal(0, speed, (len(atoms), 3)))


def wander(atoms: Atoms, temperature: float, rng: np.random.Generator) -> Iterator[None]:
    """Move `atoms` by a step of Langevin dynamics for each item, at one force call a step."""
    shape, spread = (len(atoms), 3), np.sqrt(units.kB * temperature)
    kept = np.exp(-_FRICTION)
    # The weak bonds between several molecules would not hold with a matrix.
    is_one_molecule = (
        not atoms.pbc.any()
        and len(atoms) <= _MAX_ATOMS
        and connected_components(bonded(atoms))[0] == 1
    )
    mobility_at = _by_stiffness if is_one_molecule else _by_equal_masses
    # These are the momenta divided by the root of the masses, half a step before the positions.
    momenta = rng.normal(0, spread, shape)
    mobility = mobility_at(atoms)
    momenta -= mobility(atoms.get_forces()) / 2
    while True:
        kicked = momenta + mobility(atoms.get_forces())
        momenta = kept * kicked + np.sqrt(1 - kept**2) * rng.normal(0, spread, shape)
        mean = (kicked + momenta) / 2  # The bath acts in the step's middle, as in BAOAB.
        # With the masses of that middle, a group turns without stretching its bonds.
        middle = Atoms(atoms.numbers, atoms.positions + mobility(mean) / 2)
        atoms.positions += mobility_at(middle)(mean)
        yield
        mobility = mobility_at(atoms)


def _by_equal_masses(atoms: Atoms) -> Mobility:
    """Return what multiplies by the time step over the root of the mass."""
    return lambda vectors: vectors * (_TIME_STEP / np.sqrt(_MASS))


def _by_stiffness(molecule: Atoms) -> Mobility:
    """Return what multiplies by the time step over the root of the matrix of masses."""
    stiffnesses, modes = np.linalg.eigh(_model_hessian(molecule))
    matrix = _PHASE * (modes / np.sqrt(stiffnesses + _SOFTEST)) @ modes.T
    return lambda vectors: (matrix @ vectors.ravel()).reshape(-1, 3)


def _model_hessian(molecule: Atoms) -> np.ndarray:
    """Return the Hessian of springs between all atoms, (3 n_atoms, 3 n_atoms)."""
    n_atoms, radii = len(molecule), covalent_radii[molecule.numbers]
    vectors = molecule.positions[:, None] - molecule.positions
    distances = np.linalg.norm(vectors, axis=2)
    np.fill_diagonal(distances, np.inf)
    axes = vectors / distances[..., None]
    springs = _SPRING * np.exp(-_DECAY * (distances / (radii[:, None] + radii) - 1))
    along = axes[..., :, None] * axes[..., None, :]
    blocks = -springs[..., None, None] * (along + _ACROSS * np.eye(3))
    blocks[np.diag_indices(n_atoms)] = -blocks.sum(axis=1)
    return np.asarray(blocks.transpose(0, 2, 1, 3).reshape(3 * n_atoms, 3 * n_atoms))
