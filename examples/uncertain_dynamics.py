"""Heat a molecule until several models disagree, and save the frames that are worth labelling.

Train the models on the same data with different seeds, then:
python examples/uncertain_dynamics.py start.xyz runs/seed0 runs/seed1 runs/seed2
"""

import argparse

import ase.io
import numpy as np
from ase import units
from ase.md.langevin import Langevin

from schnetpack_savenet import SaVeNetCalculator, read_structures, state_of

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("structure", help="its first frame is the start")
parser.add_argument("models", nargs="+")
parser.add_argument("--save", type=float, default=0.1, help="the spread to save from, in eV/Å")
parser.add_argument("--stop", type=float, default=0.3, help="the spread to stop at, in eV/Å")
parser.add_argument("--steps", type=int, default=10_000)
parser.add_argument("--heating", type=float, default=1.0, help="in K per step")
parser.add_argument("-o", "--output", default="to_label.xyz")
options = parser.parse_args()

# The saved frames keep the start's charge and spin, and none of its labels.
start = next(read_structures(options.structure))
atoms = ase.Atoms(start.numbers, start.positions, cell=start.cell, pbc=start.pbc)
atoms.info = state_of(start).as_info()
atoms.calc = SaVeNetCalculator(options.models)
dynamics = Langevin(
    atoms,
    0.5 * units.fs,
    temperature_K=300,
    friction=0.02 / units.fs,
    fixcm=False,
    rng=np.random.default_rng(0),
)

saved, last_saved = [], -np.inf
for step, _ in enumerate(dynamics.irun(options.steps)):
    spread = np.linalg.norm(atoms.calc.get_property("forces_std", atoms), axis=1).max()
    # Frames only a few steps apart would teach the same thing.
    if spread > options.stop or (spread > options.save and step >= last_saved + 20):
        saved.append(atoms.copy())
        saved[-1].info["forces_spread"], last_saved = spread, step
    if spread > options.stop:
        break
    dynamics.set_temperature(temperature_K=300 + options.heating * step)
ase.io.write(options.output, saved)
print(f"Stopped at step {step}, with a spread of {spread:.3f} eV/Å. Saved {len(saved)} frames.")
