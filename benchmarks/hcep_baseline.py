"""Fit ridge regression to Morgan fingerprints, on the split of an hcep run.

The radius, bits or counts, and the penalty are chosen on the validation set.
"""

import csv
from pathlib import Path

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdFingerprintGenerator
from scipy import sparse
from sklearn.linear_model import Ridge


def fingerprints(molecules):
    """Yield the name and the matrix of each kind of fingerprint."""
    for radius in (2, 3):
        generator = rdFingerprintGenerator.GetMorganGenerator(radius, fpSize=8192)
        rows = [generator.GetCountFingerprintAsNumPy(each).astype(np.uint8) for each in molecules]
        counts = sparse.csr_array(np.array(rows)).astype(float)
        yield f"radius {radius}, counts", counts
        yield f"radius {radius}, bits", counts.sign()


def add_arguments(parser):
    parser.add_argument("table", type=Path, help="SMILES and targets, under a header")
    parser.add_argument("run", type=Path, help="a run of experiment=hcep on that table")


def main(options):
    _, *rows = csv.reader(options.table.read_text().splitlines())
    molecules = [Chem.MolFromSmiles(row[0]) for row in rows]
    labels = np.array([row[1] for row in rows], float)
    split = np.load(options.run / "split.npz")
    train, val, test = split["train_idx"], split["val_idx"], split["test_idx"]

    fits = {}
    for kind, x in fingerprints(molecules):
        for penalty in (3, 10, 30):
            predicted = Ridge(penalty).fit(x[train], labels[train]).predict(x)
            fits[f"{kind}, penalty {penalty}"] = predicted - labels
    best = min(fits, key=lambda name: np.abs(fits[name][val]).mean())
    errors = fits[best][test]
    print(f"{best}: test MAE {np.abs(errors).mean():.3f}, RMSE {np.mean(errors**2) ** 0.5:.3f}")
