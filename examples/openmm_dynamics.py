"""MD in OpenMM, through its ASE potential: python examples/openmm_dynamics.py ethanol start.xyz"""

import argparse

import openmm
from openmm import app, unit
from openmmml import MLPotential

from schnetpack_savenet import SaVeNetCalculator, read_structures, state_of

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("structure", help="a molecule; its first frame is the start")
parser.add_argument("--steps", type=int, default=1000)
options = parser.parse_args()

atoms, topology = next(read_structures(options.structure)), app.Topology()
residue = topology.addResidue("MOL", topology.addChain())
for symbol in atoms.symbols:
    topology.addAtom(symbol, app.Element.getBySymbol(symbol), residue)
calculator, charge_and_spin = SaVeNetCalculator(options.model), state_of(atoms).as_info()
system = MLPotential("ase").createSystem(topology, calculator=calculator, info=charge_and_spin)

integrator = openmm.LangevinMiddleIntegrator(
    300 * unit.kelvin, 10 / unit.picosecond, 0.5 * unit.femtosecond
)
simulation = app.Simulation(topology, system, integrator)
simulation.context.setPositions(atoms.positions * unit.angstrom)
simulation.step(options.steps)
state = simulation.context.getState(energy=True, forces=True, positions=True)
print(f"After {options.steps} steps the potential energy is {state.getPotentialEnergy()}")
