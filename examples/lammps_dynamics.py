"""Constant-pressure MD in LAMMPS, through `fix external`, on one rank.

python examples/lammps_dynamics.py runs/copper copper.xyz
"""

import argparse
import ctypes
import sys
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from lammps import lammps

from schnetpack_savenet import SaVeNetCalculator, read_structures

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("structure", help="a periodic cell; its first frame is the start")
parser.add_argument("--steps", type=int, default=1000)
options = parser.parse_args()

# LAMMPS from pip does not look for the MPI library that pip put into this environment.
for library in Path(sys.prefix, "lib").glob("libmpi.so.12"):
    ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)

atoms = next(read_structures(options.structure))
atoms.calc = SaVeNetCalculator(options.model)
engine = lammps(cmdargs=["-log", "none", "-screen", "none"])
engine.commands_list(["units metal", "atom_modify map yes sort 0 0", "boundary p p p"])
with tempfile.TemporaryDirectory() as folder:
    ase.io.write(f"{folder}/start.data", atoms, "lammps-data", masses=True, reduce_cell=True)
    engine.command(f"read_data '{folder}/start.data'")


def compute(_, step, n_local, tags, positions, forces):
    low, high, xy, yz, xz, *_ = engine.extract_box()
    x, y, z = np.subtract(high, low)
    atoms.set_cell([[x, 0, 0], [xy, y, 0], [xz, yz, z]])
    atoms.positions[tags - 1] = positions
    forces[:] = atoms.get_forces(apply_constraint=False)[tags - 1]
    engine.fix_external_set_energy_global("model", atoms.get_potential_energy())
    # LAMMPS orders the last three components xy xz yz, and ASE yz xz xy.
    virial = -atoms.get_volume() * atoms.get_stress()[[0, 1, 2, 5, 4, 3]]
    engine.fix_external_set_virial_global("model", virial.tolist())


failures = []


def guarded(*arguments):
    """LAMMPS would only print an exception from its callback, and go on without forces."""
    try:
        compute(*arguments)
    except Exception as error:
        failures.append(error)
        engine.force_timeout()


engine.command("fix model all external pf/callback 1 1")
engine.set_fix_external_callback("model", guarded)
engine.commands_string(f"""
    compute virial all pressure NULL virial
    thermo_style custom step temp pe press c_virial[*]
    velocity all create 300 1
    timestep 0.001
    fix motion all npt temp 300 300 0.1 iso 0 0 1.0
    run {options.steps}
""")
if failures:
    sys.exit(f"LAMMPS stopped at step {engine.extract_global('ntimestep')}: {failures[0]}")
energy, pressure = engine.get_thermo("pe"), engine.get_thermo("press")
print(f"After {options.steps} steps: {energy:.4f} eV, {pressure:.0f} bar")
