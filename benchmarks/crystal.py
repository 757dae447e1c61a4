"""Compute a cubic metal's lattice constant, elastic constants and vacancy formation energy."""

import numpy as np
from ase import units
from ase.build import bulk
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS

from schnetpack_savenet import SaVeNetCalculator

STRAIN = 0.005


def stress_per_strain(crystal, strain):
    """Return the derivative of the stress along that strain in GPa, by a central difference."""
    stresses = []
    for sign in (1, -1):
        atoms = crystal.copy()
        atoms.set_cell(atoms.cell @ (np.eye(3) + sign * STRAIN * strain), scale_atoms=True)
        stresses.append(crystal.calc.get_stress(atoms))
    return (stresses[0] - stresses[1]) / (2 * STRAIN) / units.GPa


def add_arguments(parser):
    parser.add_argument("model")
    parser.add_argument("element")
    parser.add_argument("--repeats", type=int, default=3, help="of the cell around the vacancy")


def main(options):
    crystal = bulk(options.element, cubic=True)
    crystal.calc = SaVeNetCalculator(options.model, dtype="float64")
    BFGS(FrechetCellFilter(crystal, hydrostatic_strain=True), logfile=None).run(1e-4, 100)
    c11, c12, *_ = stress_per_strain(crystal, np.diag([1.0, 0, 0]))
    c44 = stress_per_strain(crystal, np.array([[0, 0, 0], [0, 0, 0.5], [0, 0.5, 0]]))[3]
    per_atom = crystal.get_potential_energy() / len(crystal)

    defect = crystal.repeat(options.repeats)[1:]
    defect.calc = crystal.calc
    BFGS(defect, logfile=None).run(1e-3, 200)
    vacancy = defect.get_potential_energy() - len(defect) * per_atom
    print(f"a = {crystal.cell[0, 0]:.3f} Å; C11, C12, C44 = {c11:.0f}, {c12:.0f}, {c44:.0f} GPa")
    print(f"a vacancy among {len(defect) + 1} sites takes {vacancy:.2f} eV")
