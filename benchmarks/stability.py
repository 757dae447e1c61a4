"""Run long dynamics of a molecule, and watch its bonds and its energy.

Both parts are at 0.5 fs and 500 K: the first with a thermostat, the second at constant energy.
"""

import ase.io
import numpy as np
from ase import units
from ase.data import covalent_radii
from ase.md.langevin import Langevin
from ase.md.velocitydistribution import thermalize_momenta
from ase.md.verlet import VelocityVerlet

from schnetpack_savenet import SaVeNetCalculator

STEP, STEPS_PER_PS, KELVIN = 0.5 * units.fs, 2000, 500


def with_thermostat(atoms, picoseconds):
    radii, rng = covalent_radii[atoms.numbers], np.random.default_rng(0)
    bonds = np.triu(atoms.get_all_distances() < 1.25 * np.add.outer(radii, radii), 1)
    start = atoms.get_all_distances()[bonds]
    thermalize_momenta(atoms, KELVIN, rng=rng)
    friction = 0.01 / units.fs
    dynamics = Langevin(atoms, STEP, temperature_K=KELVIN, friction=friction, fixcm=False, rng=rng)
    temperatures, changes = [], []
    for _ in dynamics.irun(round(picoseconds * STEPS_PER_PS)):
        temperatures.append(atoms.get_temperature())
        changes.append(np.abs(atoms.get_all_distances()[bonds] - start).max())
    print(
        f"{picoseconds:g} ps at {np.mean(temperatures):.0f} K: none of {len(start)} bonds changed "
        f"by more than {max(changes):.2f} Å"
    )


def at_constant_energy(atoms, picoseconds):
    steps = VelocityVerlet(atoms, STEP).irun(round(picoseconds * STEPS_PER_PS))
    energies = 1000 * np.array([atoms.get_total_energy() for _ in steps]) / len(atoms)
    drift = np.polyfit(np.linspace(0, 1, len(energies)), energies, 1)[0]
    print(
        f"{picoseconds:g} ps of NVE: drift {drift:.4f} meV/atom, "
        f"standard deviation {energies.std():.3f}"
    )


def add_arguments(parser):
    parser.add_argument("model", help="a run, a model file, or the name of a ready model")
    parser.add_argument("structure", help="a file whose first frame is the start")
    parser.add_argument("--nvt", type=float, default=50, help="ps with the thermostat")
    parser.add_argument("--nve", type=float, default=20, help="ps at constant energy")


def main(options):
    atoms = ase.io.read(options.structure, 0)
    atoms.calc = SaVeNetCalculator(options.model)
    with_thermostat(atoms, options.nvt)
    at_constant_energy(atoms, options.nve)
