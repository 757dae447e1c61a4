"""MD in OpenMM, through its ASE potential: python examples/openmm_dynamics.py ethanol start.xyz"""

import argparse

import ase.io
import openmm
from openmm import app, unit
from openmmml import MLPotential

from schnetpack_savenet import SaVeNetCalculator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("structure", help="a molecule; its first frame is the start")
parser.add_argument("--steps", type=int, default=1000)
options = parser.parse_args()

atoms, topology = ase.io.read(options.structure, 0), app.Topology()
residue = topology.addResidue("MOL", topology.addChain())
for symbol in atoms.symbols:
    topology.addAtom(symbol, app.Element.getBySymbol(symbol), residue)
system = MLPotential("ase").createSystem(topology, calculator=SaVeNetCalculator(options.model))

integrator = openmm.LangevinMiddleIntegrator(
    300 * unit.kelvin, 10 / unit.picosecond, 0.5 * unit.femtosecond
)
simulation = app.Simulation(topology, system, integrator)
simulation.context.setPositions(atoms.positions * unit.angstrom)
simulation.step(options.steps)
state = simulation.context.getState(energy=True, forces=True, positions=True)
print(f"After {options.steps} steps the potential energy is {state.getPotentialEnergy()}")
