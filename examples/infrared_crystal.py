"""The infrared spectrum of a periodic system, from its Born charges along a trajectory.

A cell has no dipole, but the dipole's rate of change is the sum over atoms of Z* v.

python examples/infrared_crystal.py runs/forces runs/born cell.xyz
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from ase import units
from ase.md.langevin import Langevin
from ase.md.verlet import VelocityVerlet
from scipy.signal import welch

from schnetpack_savenet import SaVeNetCalculator, load_model, read_structures

STEP, STEPS_PER_SAMPLE = 1.0, 2  # fs; Samples so far apart show up to 8,000 cm⁻¹.

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("force_field")
parser.add_argument("born_charges", help="a model from experiment=property")
parser.add_argument("structure", help="its first frame is the start")
parser.add_argument("--name", default="born_effective_charges", help="that model's label")
parser.add_argument("--kelvin", type=float, default=300)
parser.add_argument("--steps", type=int, default=20_000)
parser.add_argument("-o", "--output", default="infrared.png")
options = parser.parse_args()

atoms, model = next(read_structures(options.structure)), load_model(options.born_charges)
atoms.calc = SaVeNetCalculator(options.force_field)
bath = {"temperature_K": options.kelvin, "friction": 0.02 / units.fs, "fixcm": False}
Langevin(atoms, STEP * units.fs, rng=np.random.default_rng(0), **bath).run(options.steps // 10)

dynamics, currents = VelocityVerlet(atoms, STEP * units.fs), []
for _ in range(options.steps // STEPS_PER_SAMPLE):
    dynamics.run(STEPS_PER_SAMPLE)
    # Z*[atom, a, b] is the derivative of the polarization's component a by the displacement b.
    charges = model.predict([atoms])[0][options.name]
    currents.append(np.einsum("iab,ib->a", charges, atoms.get_velocities()))

rate = 1e15 / (STEP * STEPS_PER_SAMPLE) / (100 * units._c)  # of the samples, in cm⁻¹
wavenumbers, power = welch(np.array(currents), rate, nperseg=len(currents) // 4, axis=0)
absorption = power.sum(axis=1) / power.sum(axis=1).max()
plt.plot(wavenumbers, absorption)
plt.xlim(0, 1.2 * wavenumbers[absorption > 0.01].max())
plt.xlabel("wavenumber / cm⁻¹")
plt.ylabel("absorption")
plt.savefig(options.output)
print(f"The strongest band is at {wavenumbers[absorption.argmax()]:.0f} cm⁻¹; see {options.output}")
