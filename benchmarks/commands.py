"""Whole commands, start-up included, beside what does the same with SchNetPack and PaiNN."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ase.io
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from race import hardware
from schnetpack_models import calculator
from systems import conformers

from schnetpack_savenet.data import qm9

# As SchNetPack's tutorial prepares data.
IMPORT = """
import sys, ase.io, numpy, schnetpack
frames = ase.io.read(sys.argv[1], ":")
labels = [{name: numpy.atleast_1d(v) for name, v in a.calc.results.items()} for a in frames]
units = {"energy": "eV", "forces": "eV/Ang"}
schnetpack.data.ASEAtomsData.create(sys.argv[2], "Ang", units).add_systems(labels, frames)
"""
# In batches, since spkpredict fails when it writes.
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


def timed(folder, program, *arguments):
    start, command = time.perf_counter(), [Path(sys.executable).with_name(program), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start


def write_frames(path, count):
    molecules = itertools.islice(qm9.molecules(), 20_000, 20_000 + count)
    frames = [Atoms(atoms.numbers, atoms.positions) for atoms, _ in molecules]
    for atoms in frames:
        atoms.calc = SinglePointCalculator(atoms, energy=0.0, forces=atoms.positions)
    ase.io.write(path, frames)


def rows(folder):
    for name in ("savenet", "painn"):
        calculator(name, folder / name)
    for count in (10, 3000):
        write_frames(folder / (file := f"{count}.xyz"), count)
        ours = timed(folder, "savenet", "import", file, "-o", f"a{count}.db")
        theirs = timed(folder, "python", "-c", IMPORT, file, f"b{count}.db")
        yield f"`savenet import`, {count:,} molecules | {ours:.1f} | {theirs:.1f}"
        ours = timed(folder, "savenet", "predict", "savenet", file, "-o", f"a{file}")
        theirs = timed(folder, "python", "-c", PREDICT, file, f"b{file}")
        yield f"`savenet predict` with forces, {count:,} molecules | {ours:.1f} | {theirs:.1f}"
    ase.io.write(folder / "start.xyz", conformers(1))
    for count in (1, 1000):
        job = "system.molecule_file=start.xyz", "calculator.model_file=savenet"
        ours = timed(
            folder, "spkmd", *job, f"simulation_dir=md{count}", f"dynamics.n_steps={count}"
        )
        yield f"`spkmd`, 27 atoms, {count:,} steps | {ours:.1f} |"


if __name__ == "__main__":
    os.environ.pop("PWD", None)
    print(f"{hardware()}\n\n| seconds | SaVeNet-B | SchNetPack |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as name:
        for row in rows(Path(name)):
            print(f"| {row} |", flush=True)
