"""Short, hot trajectories explore the surface around a structure, and are labelled on the way."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
from ase import Atoms
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_limits

from .calculators import Labeller, energy_of
from .dynamics import bonded, wander

# These are the extremes in K, and between them the logarithm is uniform. The cool trajectories give
# accuracy. The hot ones show the walls, without which dynamics at 1,200 K soon find holes.
_TEMPERATURES = 400, 2500
FRAMES_PER_TRAJECTORY = 60  # Each step is one, since its label has been paid for.
_FARTHEST_PULL, _CLEARANCE = 5.0, 1.8  # Å
_MAX_FORCE = 50.0  # eV/Å. A calculation that gives more has gone wrong.


class Labelled(NamedTuple):
    """These are frames with the atoms and the cell of one structure, in eV and Å."""

    positions: np.ndarray  # (n_frames, n_atoms, 3)
    energies: np.ndarray  # (n_frames,)
    forces: np.ndarray  # (n_frames, n_atoms, 3)
    first_energy: float  # that of the structure itself, or NaN if it could not be labelled


def label(labeller: Labeller, structure: Atoms) -> tuple[float, np.ndarray]:
    """Return the energy and the forces of one structure."""
    atoms = structure.copy()
    labeller.attach(atoms)
    with threadpool_limits(1 if labeller.is_xtb else None):
        return _results(atoms)


def explore(labeller: Labeller, start: Atoms, seed: list[int], n_frames: int) -> Labelled:
    """Run Langevin dynamics from `start`, and then pull one atom off.

    A calculation that fails ends the trajectory, and the frames before it are returned.
    """
    rng, atoms, frames = np.random.default_rng(seed), start.copy(), []
    first_energy = np.nan
    labeller.attach(atoms)
    # One thread is the fastest for a small molecule, and gives the same bits every time.
    with (
        threadpool_limits(1 if labeller.is_xtb else None),
        warnings.catch_warnings(action="ignore"),
    ):
        with suppress(Exception):  # A calculator fails in any way.
            first_energy, _ = _results(atoms)
            temperature = np.exp(rng.uniform(*np.log(_TEMPERATURES)))
            for _ in islice(wander(atoms, temperature, rng), n_frames):
                frames.append((atoms.get_positions(), *_results(atoms)))
        if frames and (pulled := _pull_an_atom(start, rng)):
            with suppress(Exception):
                frames.append((pulled.positions, *_lowest_state(labeller, pulled)))
    shape = len(frames), len(atoms), 3
    positions, energies, forces = (np.array([each[n] for each in frames]) for n in range(3))
    return Labelled(positions.reshape(shape), energies, forces.reshape(shape), first_energy)


def explore_many(
    labeller: Labeller, jobs: Iterable[tuple[Atoms, list[int], int]], n_workers: int
) -> Iterator[Labelled]:
    """Yield `explore` of each job in order. Jobs are taken only as workers become free."""
    with parallel_config("loky", inner_max_num_threads=1):
        pool = Parallel(n_workers, return_as="generator", batch_size=1)
        yield from pool(delayed(explore)(labeller, *job) for job in jobs)


def _results(atoms: Atoms) -> tuple[float, np.ndarray]:
    forces = atoms.get_forces()
    if not np.abs(forces).max() < _MAX_FORCE:
        raise RuntimeError(f"it gives forces of {np.abs(forces).max():.3g} eV/Å")
    return energy_of(atoms), forces


def _pull_an_atom(molecule: Atoms, rng: np.random.Generator) -> Atoms | None:
    """Return the molecule with an atom that has one bond moved out along it, if there is room."""
    if molecule.pbc.any():
        return None
    bonds = bonded(molecule)
    ends = np.flatnonzero(bonds.sum(axis=1) == 1)
    if not len(ends):
        return None
    end = rng.choice(ends)
    partner = bonds[end].argmax()
    shortest = 1.2 * molecule.get_distance(end, partner)
    if shortest >= _FARTHEST_PULL:
        return None
    length = np.exp(rng.uniform(np.log(shortest), np.log(_FARTHEST_PULL)))
    pulled = molecule.copy()
    pulled.set_distance(partner, end, length, fix=0)
    others = np.delete(pulled.get_all_distances()[end], [end, partner])
    return pulled if others.min(initial=np.inf) > _CLEARANCE else None


def _lowest_state(labeller: Labeller, pulled: Atoms) -> tuple[float, np.ndarray]:
    """A broken bond leaves two unpaired electrons, which a closed shell describes 1 eV too high."""
    results = []
    for unpairs_a_bond in [False, True] if labeller.is_xtb else [False]:
        atoms = pulled.copy()
        labeller.attach(atoms, unpairs_a_bond)
        with suppress(Exception):
            results.append(_results(atoms))
    if not results:
        raise RuntimeError("no state of the broken bond could be computed")
    return min(results, key=lambda result: result[0])
