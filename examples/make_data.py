"""Label frames with cheap methods, so that the other examples need no data of yours.

python examples/make_data.py copper copper.xyz   # EMT: energy, forces and stress
python examples/make_data.py water water.xyz     # GFN2-xTB: also dipoles
"""

import argparse

import ase.io
import numpy as np
from ase.build import bulk, molecule
from ase.calculators.emt import EMT


def copper(rng):
    atoms = bulk("Cu", a=3.6, cubic=True).repeat((2, 1, 1))
    strain = np.eye(3) * rng.uniform(0.95, 1.05) + rng.normal(0, 0.015, (3, 3))
    atoms.set_cell(atoms.cell @ strain, scale_atoms=True)
    atoms.rattle(rng.uniform(0.01, 0.12), rng=rng)
    atoms.calc = EMT()
    atoms.get_stress()
    return atoms


def water(rng):
    from tblite.ase import TBLite

    atoms = molecule("H2O")
    atoms.rattle(rng.uniform(0.02, 0.08), rng=rng)
    atoms.calc = TBLite(method="GFN2-xTB", verbosity=0)
    atoms.get_dipole_moment()
    atoms.calc.results = {k: atoms.calc.results[k] for k in ("energy", "forces", "dipole")}
    return atoms


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("system", choices=["copper", "water"])
parser.add_argument("output")
parser.add_argument("--frames", type=int, default=400)
options = parser.parse_args()
make, rng = {"copper": copper, "water": water}[options.system], np.random.default_rng(0)
ase.io.write(options.output, [make(rng) for _ in range(options.frames)])
