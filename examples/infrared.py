"""A harmonic infrared spectrum: python examples/infrared.py runs/water water.xyz"""

import argparse
import tempfile

import matplotlib.pyplot as plt
from ase import units
from ase.optimize import BFGS
from ase.vibrations import Infrared

from schnetpack_savenet import SaVeNetCalculator, read_structures

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="trained on energies, forces and dipole vectors")
parser.add_argument("structure", help="its first frame is relaxed first")
parser.add_argument("--plot", default="infrared.png")
options = parser.parse_args()

atoms = next(read_structures(options.structure))
atoms.calc = SaVeNetCalculator(options.model, dtype="float64")
BFGS(atoms, logfile=None).run(fmax=1e-4, steps=500)

with tempfile.TemporaryDirectory() as folder:
    infrared = Infrared(atoms, name=folder)
    infrared.run()
    wavenumbers = infrared.get_energies().real / units.invcm
    grid, spectrum = infrared.get_spectrum(start=300, end=wavenumbers.max() + 300, width=30)

for wavenumber, intensity in zip(wavenumbers, infrared.intensities, strict=True):
    if wavenumber > 300:
        print(f"{wavenumber:7.1f} cm^-1 {intensity:7.3f} (D/Å)^2/amu")
figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
axes.plot(grid, spectrum)
axes.set(xlabel="wavenumber (cm$^{-1}$)", ylabel="intensity ((D/Å)$^2$/amu)")
figure.savefig(options.plot, dpi=150)
