"""Long MD with a trained molecule: python benchmarks/stability.py runs/ethanol ethanol.xyz

Both runs are at 0.5 fs and 500 K: 50 ps with a thermostat, then 20 ps at constant energy.
"""

import argparse

import ase.io
import numpy as np
from ase import units
from ase.data import covalent_radii
from ase.md.langevin import Langevin
from ase.md.velocitydistribution import thermalize_momenta
from ase.md.verlet import VelocityVerlet

from schnetpack_savenet import SaVeNetCalculator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("structure", help="its first frame is the start")
options = parser.parse_args()

atoms, rng, step = ase.io.read(options.structure, 0), np.random.default_rng(0), 0.5 * units.fs
atoms.calc = SaVeNetCalculator(options.model)
radii = covalent_radii[atoms.numbers]
bonds = np.triu(atoms.get_all_distances() < 1.25 * np.add.outer(radii, radii), 1)
start = atoms.get_all_distances()[bonds]

thermalize_momenta(atoms, 500, rng=rng)
heated = Langevin(atoms, step, temperature_K=500, friction=0.01 / units.fs, fixcm=False, rng=rng)
record = np.array(
    [
        [atoms.get_temperature(), np.abs(atoms.get_all_distances()[bonds] - start).max()]
        for _ in heated.irun(100_000)
    ]
)
print(
    f"50 ps at {record[:, 0].mean():.0f} K: none of {len(start)} bonds changed by more than "
    f"{record[:, 1].max():.2f} Å"
)

steps = VelocityVerlet(atoms, step).irun(40_000)
energies = 1000 * np.array([atoms.get_total_energy() for _ in steps]) / len(atoms)
drift = np.polyfit(np.linspace(0, 1, len(energies)), energies, 1)[0]
print(f"20 ps of NVE: drift {drift:.4f} meV/atom, standard deviation {energies.std():.3f}")
