"""Walkers run dynamics with the present model, and leave a pool of frames to choose from."""

import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import BaseCalculator
from ase.md.langevin import Langevin
from ase.md.nose_hoover_chain import IsotropicMTKNPT

from ..sampling.dynamics import start_moving

_TIME_STEP, _FRICTION = 1.5 * units.fs, 0.005 / units.fs
_THERMOSTAT_TIME, _BAROSTAT_TIME = 50 * units.fs, 500 * units.fs
_MIN_WALKERS = 4
# The hottest walker has this multiple of the temperature, to meet soon what is rare at that.
_HOTTEST = 1.3
# All walkers together take this many steps times atoms in a round, within these numbers of steps.
_WORK, _STEPS = 300_000, (2000, 24_000)
_FRAMES = 400  # in a round's pool
_MAX_HEAT = 5  # A walker whose kinetic energy is so many times too high has fallen into a hole.
_RATTLE, _STRAIN = 0.05, 0.015  # Å at 300 K, and that of a cell under pressure


@dataclass(frozen=True)
class Conditions:
    """The force field is learned for this temperature in K, and if given this pressure in GPa."""

    temperature: float
    pressure: float | None = None

    def has_barostat(self, atoms: Atoms) -> bool:
        return self.pressure is not None and bool(atoms.pbc.all())


def rattled(start: Atoms, conditions: Conditions, rng: np.random.Generator) -> Atoms:
    """Return the structure displaced at random, for the first labels, when there is no model."""
    atoms, size = start.copy(), (conditions.temperature / 300) ** 0.5 * rng.uniform(0.3, 1)
    atoms.set_positions(atoms.positions + rng.normal(0, _RATTLE * size, (len(atoms), 3)))
    if conditions.has_barostat(atoms):
        atoms.set_cell(atoms.cell * (1 + rng.normal(0, _STRAIN)), scale_atoms=True)
    return atoms


def in_turns(starts: Sequence[Atoms], rng: np.random.Generator) -> list[Atoms]:
    """Return the starts in a random order in which their compositions take turns."""
    seen: Counter[str] = Counter()
    ranked: list[tuple[int, int, Atoms]] = []
    for place in rng.permutation(len(starts)):
        seen[formula := starts[place].get_chemical_formula()] += 1
        ranked.append((seen[formula], len(ranked), starts[place]))
    return [start for *_, start in sorted(ranked)]


def walkers_from(starts: Sequence[Atoms]) -> list[Atoms]:
    """Return at least a few walkers, and as many for each start."""
    return [start.copy() for _ in range(-(-_MIN_WALKERS // len(starts))) for start in starts]


def simulate(
    calculator: BaseCalculator,
    walkers: Sequence[Atoms],
    conditions: Conditions,
    rng: np.random.Generator,
) -> list[tuple[list[Atoms], bool]]:
    """Return each walker's frames, and whether it came to the end of its steps."""
    n_steps = np.clip(_WORK / np.mean([len(each) for each in walkers]), *_STEPS) / len(walkers)
    n_frames = max(10, _FRAMES // len(walkers))
    temperatures = conditions.temperature * rng.permutation(np.linspace(1, _HOTTEST, len(walkers)))
    trajectories = []
    for walker, temperature in zip(walkers, temperatures, strict=True):
        atoms, frames = walker.copy(), list[Atoms]()
        atoms.calc = calculator
        # The calculator refuses a structure that has collapsed.
        with suppress(ValueError, FloatingPointError), warnings.catch_warnings(action="ignore"):
            dynamics = _dynamics(atoms, temperature, conditions, rng)
            while len(frames) < n_frames:
                for _ in range(max(1, round(n_steps / n_frames))):
                    dynamics.step()
                if atoms.get_temperature() > _MAX_HEAT * temperature:
                    break
                frames.append(walker.copy())
                frames[-1].positions, frames[-1].cell = atoms.positions, atoms.cell
        trajectories.append((frames, len(frames) == n_frames))
    return trajectories


def _dynamics(
    atoms: Atoms, temperature: float, conditions: Conditions, rng: np.random.Generator
) -> Langevin | IsotropicMTKNPT:
    start_moving(atoms, temperature, rng)
    if conditions.pressure is None or not conditions.has_barostat(atoms):
        return Langevin(
            atoms, _TIME_STEP, temperature_K=temperature, friction=_FRICTION, fixcm=False, rng=rng
        )
    pressure = conditions.pressure * units.GPa
    return IsotropicMTKNPT(
        atoms, _TIME_STEP, temperature, pressure, _THERMOSTAT_TIME, _BAROSTAT_TIME
    )
