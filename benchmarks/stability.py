"""Run long dynamics, and watch the bonds, the closest atoms and the energy.

The first part has a thermostat, and the second is at constant energy.
"""

import ase.io
import numpy as np
from ase import units
from ase.md.langevin import Langevin
from ase.md.velocitydistribution import thermalize_momenta
from ase.md.verlet import VelocityVerlet

from schnetpack_savenet import SaVeNetCalculator
from schnetpack_savenet.sampling.dynamics import bonded

STEPS_PER_LOOK = 20


def watch(dynamics, picoseconds, bonds):
    """Run the dynamics, print how the structure fared, and return its energies in meV/atom."""
    atoms, rows = dynamics.atoms, []
    pairs = np.triu_indices(len(atoms), 1)
    for _ in range(round(1000 * picoseconds * units.fs / dynamics.dt / STEPS_PER_LOOK)):
        dynamics.run(STEPS_PER_LOOK)
        distances = atoms.get_all_distances(mic=atoms.pbc.any())
        longest = distances[bonds].max(initial=0)
        rows.append(
            [atoms.get_temperature(), distances[pairs].min(), longest, atoms.get_total_energy()]
        )
    temperatures, closest, longest, energies = np.array(rows).T
    print(f"{picoseconds:g} ps at {temperatures.mean():.0f} K:")
    print(f"  no atoms closer than {closest.min():.2f} Å")
    if not atoms.pbc.any():
        print(f"  none of the first frame's {bonds.sum()} bonds longer than {longest.max():.2f} Å")
    return 1000 * energies / len(atoms)


def add_arguments(parser):
    parser.add_argument("model", help="a run, a model file, or the name of a ready model")
    parser.add_argument("structure", help="a file whose first frame is the start")
    parser.add_argument("--nvt", type=float, default=50, help="ps with the thermostat")
    parser.add_argument("--nve", type=float, default=20, help="ps at constant energy")
    parser.add_argument("--kelvin", type=float, default=500, help="the thermostat's temperature")
    parser.add_argument("--step", type=float, default=0.5, help="the time step in fs")


def main(options):
    atoms = ase.io.read(options.structure, 0)
    atoms.calc = SaVeNetCalculator(options.model)
    bonds, rng = np.triu(bonded(atoms)), np.random.default_rng(0)
    thermalize_momenta(atoms, options.kelvin, rng=rng)
    step, friction = options.step * units.fs, 0.01 / units.fs
    bath = Langevin(
        atoms, step, temperature_K=options.kelvin, friction=friction, fixcm=False, rng=rng
    )
    watch(bath, options.nvt, bonds)
    energies = watch(VelocityVerlet(atoms, step), options.nve, bonds)
    drift = np.polyfit(np.linspace(0, 1, len(energies)), energies, 1)[0]
    print(f"  the energy drifts by {drift:.3f} meV/atom, with a deviation of {energies.std():.3f}")
