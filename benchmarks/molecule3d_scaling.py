"""Time, memory and disk for generated sets in Molecule3D's layout, of 29 atoms on average."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rdkit import Chem
from rdkit.Chem import AllChem

DRUGS = [
    *("CC(=O)Oc1ccccc1C(=O)O", "CC(C)Cc1ccc(cc1)C(C)C(=O)O", "Cn1cnc2c1c(=O)n(C)c(=O)n2C"),
    *("CN1CCCC1c1cccnc1", "COc1ccc2cc(ccc2c1)C(C)C(=O)O", "CCN(CC)CC(=O)Nc1c(C)cccc1C"),
]
NAMES = "cid,dipole x,dipole y,dipole z,homo,lumo,homolumogap,scf energy"


def generate(folder, n_molecules):
    """A few molecules over and over, with random labels."""
    records, rng = [], np.random.default_rng(0)
    for smiles in DRUGS:
        molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
        AllChem.EmbedMolecule(molecule, randomSeed=0)
        records.append(Chem.MolToMolBlock(molecule) + "$$$$\n")
    with (folder / f"combined_mols_0_to_{n_molecules}.sdf").open("w") as file:
        file.writelines(records[n % len(records)] for n in range(n_molecules))
    np.savetxt(
        folder / "properties.csv",
        rng.normal(size=(n_molecules, 8)),
        "%.4f",
        ",",
        header=NAMES,
        comments="",
    )
    parts = np.split(rng.permutation(n_molecules), [n_molecules * 6 // 10, n_molecules * 8 // 10])
    splits = dict(zip(("train", "valid", "test"), (part.tolist() for part in parts), strict=True))
    (folder / "random_split_inds.json").write_text(json.dumps(splits))


def watch(folder, name):
    """Seconds of CPU, and the most MB that are not mapped files, for 20 steps of `spktrain`."""
    job = ["experiment=molecule3d", "data.root=.", f"run.id={name}", "trainer.max_steps=20"]
    job += ["trainer.limit_val_batches=2", "trainer.limit_test_batches=2"]
    command, start, peak = [Path(sys.executable).with_name("spktrain"), *job], os.times(), 0
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = max([peak, *(int(line.split()[1]) for line in status if "RssAnon" in line)])
        time.sleep(0.1)
    if process.returncode:
        sys.exit((folder / "log").read_text()[-3000:])
    seconds = sum(os.times()[2:4]) - sum(start[2:4])
    return f"{seconds:.0f} s, {peak / 1e3:.0f} MB"


def size(paths):
    return f"{sum(path.stat().st_size for path in paths) / 1e6:.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[40_000, 400_000])
    print("| molecules | first run, with import and cache | second run | database | cache |")
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory() as name:
            generate(folder := Path(name), count)
            runs = watch(folder, "first"), watch(folder, "second")
            sizes = size(folder.glob("data/*.db")), size(folder.glob("data/cache/*/*"))
            print("|", " | ".join([f"{count:,}", *runs, *sizes]), "|", flush=True)
