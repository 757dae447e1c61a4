"""Relax the cell and the atoms of strained copper: python examples/relax_crystal.py runs/copper"""

import sys

from ase.build import bulk
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS

from schnetpack_savenet import SaVeNetCalculator

for name, calculator in [("model", SaVeNetCalculator(sys.argv[1])), ("EMT", EMT())]:
    atoms = bulk("Cu", a=3.7, cubic=True)
    atoms.rattle(0.05, seed=0)
    atoms.calc = calculator
    if not BFGS(FrechetCellFilter(atoms), logfile=None).run(fmax=0.002, steps=200):
        sys.exit(f"{name}: the relaxation did not converge")
    print(f"{name}: lattice constant {atoms.get_volume() ** (1 / 3):.4f} Å")
