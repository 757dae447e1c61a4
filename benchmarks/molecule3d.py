"""Measure time, memory and disk for generated sets in Molecule3D's layout.

The molecules have 29 atoms on average. Each set is trained on twice, for 20 steps.
"""

import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from rdkit import Chem
from rdkit.Chem import AllChem

from .lib.processes import require_success, start
from .lib.tables import header, row

DRUGS = [
    *("CC(=O)Oc1ccccc1C(=O)O", "CC(C)Cc1ccc(cc1)C(C)C(=O)O", "Cn1cnc2c1c(=O)n(C)c(=O)n2C"),
    *("CN1CCCC1c1cccnc1", "COc1ccc2cc(ccc2c1)C(C)C(=O)O", "CCN(CC)CC(=O)Nc1c(C)cccc1C"),
]
NAMES = "cid,dipole x,dipole y,dipole z,homo,lumo,homolumogap,scf energy"


def generate(folder, n_molecules):
    """Write a few molecules over and over, with random labels."""
    records, rng = [], np.random.default_rng(0)
    for smiles in DRUGS:
        molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
        AllChem.EmbedMolecule(molecule, randomSeed=0)
        records.append(Chem.MolToMolBlock(molecule) + "$$$$\n")
    with (folder / f"combined_mols_0_to_{n_molecules}.sdf").open("w") as file:
        file.writelines(records[n % len(records)] for n in range(n_molecules))
    labels = rng.normal(size=(n_molecules, 8))
    np.savetxt(folder / "properties.csv", labels, "%.4f", ",", header=NAMES, comments="")
    parts = np.split(rng.permutation(n_molecules), [n_molecules * 6 // 10, n_molecules * 8 // 10])
    splits = dict(zip(("train", "valid", "test"), (part.tolist() for part in parts), strict=True))
    (folder / "random_split_inds.json").write_text(json.dumps(splits))


def watch(folder, name):
    """Run `spktrain`, and return its seconds of CPU and its most MB that are not mapped files."""
    job = ["experiment=molecule3d", "data.root=.", f"run.id={name}", "trainer.max_steps=20"]
    job += ["trainer.limit_val_batches=2", "trainer.limit_test_batches=2"]
    before, peak = os.times(), 0
    process = start(folder, "spktrain", *job)
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = max([peak, *(int(line.split()[1]) for line in status if "RssAnon" in line)])
        time.sleep(0.1)
    require_success(folder, process.returncode)
    after = os.times()
    seconds = after.children_user - before.children_user
    seconds += after.children_system - before.children_system
    return f"{seconds:.0f} s, {peak / 1e3:.0f} MB"


def size(paths):
    return f"{sum(path.stat().st_size for path in paths) / 1e6:.0f} MB"


def add_arguments(parser):
    parser.add_argument("counts", type=int, nargs="*", default=[40_000, 400_000])


def main(options):
    runs = "first run, with import and cache", "second run"
    print(header("molecules", *runs, "database", "cache"))
    for count in options.counts:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            generate(folder, count)
            costs = watch(folder, "first"), watch(folder, "second")
            sizes = size(folder.glob("data/*.db")), size(folder.glob("data/cache/*/*"))
            print(row(f"{count:,}", *costs, *sizes), flush=True)
