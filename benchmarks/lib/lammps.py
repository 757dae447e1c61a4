"""These functions time dynamics in `savenet lammps`."""

import re
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

import ase.io

from .processes import environment, installed


def _elements(atoms):
    return sorted(set(atoms.symbols))


def ours(path, atoms):
    """Return the commands that give these atoms a model."""
    return f"pair_style savenet {path}\npair_coeff * * {' '.join(_elements(atoms))}"


def quadratic_snap():
    """Return the commands for silicon's potential by Zuo et al. (2020), which LAMMPS brings."""
    folder = Path(find_spec("lammps").origin).parent / "share/lammps/potentials"
    stem = folder / "Si_Zuo_JPCA2020.quadratic"
    return f"pair_style snap\npair_coeff * * {stem}.snapcoeff {stem}.snapparam Si"


def seconds_per_step(atoms, style, n_steps, n_ranks=1):
    """Return LAMMPS's own time for a step of 1 fs from 300 K, with one thread on each rank."""
    atoms = atoms.copy()
    is_periodic = atoms.pbc.any()
    if not is_periodic:
        atoms.center(vacuum=20)
    script = f"""
        units metal
        boundary {"p p p" if is_periodic else "f f f"}
        read_data start.data
        {style}
        velocity all create 300 1
        fix motion all nve
        timestep {0.001 if is_periodic else 1e-6}  # An untrained model holds no molecule together.
        run {n_steps}
    """
    launcher = [installed("mpirun"), "-n", str(n_ranks)] if n_ranks > 1 else []
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "start.data")
        ase.io.write(data, atoms, "lammps-data", specorder=_elements(atoms), masses=True)
        Path(folder, "in.lmp").write_text(script)
        output = subprocess.check_output(
            [*launcher, installed("savenet"), "lammps", "-in", "in.lmp"],
            cwd=folder,
            env=environment(OMP_NUM_THREADS="1"),
            text=True,
        )
    return float(re.search(r"Loop time of (\S+)", output)[1]) / n_steps
