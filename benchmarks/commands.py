"""Time whole commands, start-up included, beside scripts for SchNetPack and PaiNN."""

import tempfile
from pathlib import Path

import ase.io
from ase.calculators.singlepoint import SinglePointCalculator

from .lib.machine import hardware
from .lib.models import save_force_field
from .lib.processes import timed
from .lib.structures import conformers, qm9_molecules
from .lib.tables import header, row

# SchNetPack's tutorial prepares data in this way.
IMPORT = """
import sys, ase.io, numpy, schnetpack
frames = ase.io.read(sys.argv[1], ":")
labels = [{name: numpy.atleast_1d(v) for name, v in a.calc.results.items()} for a in frames]
units = {"energy": "eV", "forces": "eV/Ang"}
schnetpack.data.ASEAtomsData.create(sys.argv[2], "Ang", units).add_systems(labels, frames)
"""
# This stands in for spkpredict, which fails when it writes.
PREDICT = """
import itertools, sys, ase.io, schnetpack, torch
model, frames = torch.load("painn", weights_only=False).eval(), ase.io.read(sys.argv[1], ":")
convert = schnetpack.interfaces.AtomsConverter(schnetpack.transform.MatScipyNeighborList(5.0))
for batch in itertools.batched(frames, 16):
    outputs = model(convert(list(batch)))
    forces = outputs["forces"].detach().split([len(atoms) for atoms in batch])
    for atoms, energy, own in zip(batch, outputs["energy"].tolist(), forces):
        atoms.info["predicted"], atoms.arrays["predicted_forces"] = energy, own.numpy()
ase.io.write(sys.argv[2], frames)
"""


def file_rows(folder, count):
    """Yield the rows for importing and predicting a file of `count` molecules."""
    file, frames = f"{count}.xyz", qm9_molecules(count)
    for atoms in frames:
        atoms.calc = SinglePointCalculator(atoms, energy=0.0, forces=atoms.positions)
    ase.io.write(folder / file, frames)
    ours = timed(folder, "savenet", "import", file, "-o", f"ours{count}.db")
    theirs = timed(folder, "python", "-c", IMPORT, file, f"theirs{count}.db")
    yield row(f"`savenet import`, {count:,} molecules", f"{ours:.1f}", f"{theirs:.1f}")
    ours = timed(folder, "savenet", "predict", "savenet", file, "-o", f"ours{file}")
    theirs = timed(folder, "python", "-c", PREDICT, file, f"theirs{file}")
    yield row(f"`savenet predict` with forces, {count:,} molecules", f"{ours:.1f}", f"{theirs:.1f}")


def md_row(folder, n_steps):
    ase.io.write(folder / "start.xyz", conformers(1))
    job = ["system.molecule_file=start.xyz", "calculator.model_file=savenet"]
    job += [f"simulation_dir=md{n_steps}", f"dynamics.n_steps={n_steps}"]
    length = "1 step" if n_steps == 1 else f"{n_steps:,} steps"
    return row(f"`spkmd`, 27 atoms, {length}", f"{timed(folder, 'spkmd', *job):.1f}", "")


def add_arguments(parser):
    parser.add_argument("--molecules", type=int, nargs="*", default=[10, 3000])
    parser.add_argument("--steps", type=int, nargs="*", default=[1, 1000], help="of spkmd")


def main(options):
    print(hardware(), header("seconds", "SaVeNet-B", "SchNetPack"), sep="\n\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for representation in ("savenet", "painn"):
            save_force_field(representation, folder / representation)
        for count in options.molecules:
            print(*file_rows(folder, count), sep="\n", flush=True)
        for n_steps in options.steps:
            print(md_row(folder, n_steps), flush=True)
