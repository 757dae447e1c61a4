"""Short, hot trajectories explore the surface around a structure, and are labelled on the way."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from ase import Atoms, units
from ase.data import covalent_radii
from ase.md.langevin import Langevin
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_limits

from .calculators import Labeller, energy_of

_TEMPERATURES = 500, 1200  # K
# Equal masses slow the hydrogens and hasten the rest. The distribution does not depend on them.
# The step is near the longest at which a triple bond stays stable.
_MASS, _TIME_STEP, _FRICTION = 6.0, 2.4 * units.fs, 0.02 / units.fs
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
            for _ in _dynamics(atoms, rng, n_frames):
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


def start_moving(atoms: Atoms, temperature: float, rng: np.random.Generator) -> None:
    """Give the atoms equal masses, and velocities for that temperature in K."""
    atoms.set_masses(np.full(len(atoms), _MASS))
    speed = np.sqrt(units.kB * temperature / _MASS)
    atoms.set_velocities(rng.normal(0, speed, (len(atoms), 3)))


def _dynamics(atoms: Atoms, rng: np.random.Generator, n_frames: int) -> Iterator[None]:
    """Move `atoms` on to each of the frames in turn."""
    temperature = rng.uniform(*_TEMPERATURES)
    start_moving(atoms, temperature, rng)
    integrator = Langevin(
        atoms, _TIME_STEP, temperature_K=temperature, friction=_FRICTION, fixcm=False, rng=rng
    )
    for _ in range(n_frames):
        integrator.step()
        yield


def _pull_an_atom(molecule: Atoms, rng: np.random.Generator) -> Atoms | None:
    """Return the molecule with an atom that has one bond moved out along it, if there is room."""
    if molecule.pbc.any():
        return None
    distances, radii = molecule.get_all_distances(), covalent_radii[molecule.numbers]
    np.fill_diagonal(distances, np.inf)
    ends = np.flatnonzero((distances < 1.25 * (radii[:, None] + radii)).sum(axis=1) == 1)
    if not len(ends):
        return None
    end = rng.choice(ends)
    partner = distances[end].argmin()
    length = np.exp(rng.uniform(np.log(1.2 * distances[end, partner]), np.log(_FARTHEST_PULL)))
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
