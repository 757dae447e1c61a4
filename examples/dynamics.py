"""Constant-energy MD with a plot: python examples/dynamics.py runs/water water.xyz"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from ase import units
from ase.md.velocitydistribution import Stationary, thermalize_momenta
from ase.md.verlet import VelocityVerlet

from schnetpack_savenet import SaVeNetCalculator, read_structures

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("structure", help="its first frame is the start")
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--timestep", type=float, default=0.5, help="in fs")
parser.add_argument("--temperature", type=float, default=300.0, help="of the start, in K")
parser.add_argument("--plot", default="dynamics.png")
options = parser.parse_args()

atoms = next(read_structures(options.structure))
atoms.calc = SaVeNetCalculator(options.model)
thermalize_momenta(atoms, options.temperature, rng=np.random.default_rng(0))
Stationary(atoms)

dynamics = VelocityVerlet(atoms, options.timestep * units.fs)
steps = dynamics.irun(options.steps)
energies = np.array([[atoms.get_potential_energy(), atoms.get_kinetic_energy()] for _ in steps])
potential, kinetic = 1000 * (energies - energies[0]).T / len(atoms)
times = np.arange(len(energies)) * options.timestep / 1000
drift = np.polyfit(times, potential + kinetic, 1)[0] * times[-1]
print(f"Drift of the total energy over {times[-1]:g} ps: {drift:.4f} meV/atom")

figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
axes.plot(times, potential, linewidth=0.6, label="potential")
axes.plot(times, kinetic, linewidth=0.6, label="kinetic")
axes.plot(times, potential + kinetic, color="black", label="total")
axes.set(xlabel="time (ps)", ylabel="change of energy (meV/atom)")
figure.legend(loc="outside upper center", ncols=3, frameon=False)
figure.savefig(options.plot, dpi=150)
