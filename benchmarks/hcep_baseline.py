"""Ridge regression on Morgan fingerprints, on the split of a run of `experiment=hcep`.

python benchmarks/hcep_baseline.py cep.csv runs/hcep

The radius, bits or counts, and the penalty are chosen on the validation set.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdFingerprintGenerator
from scipy import sparse
from sklearn.linear_model import Ridge

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", type=Path, help="SMILES and targets, under a header")
parser.add_argument("run", type=Path)
options = parser.parse_args()

_, *rows = csv.reader(options.table.read_text().splitlines())
molecules, labels = (
    [Chem.MolFromSmiles(row[0]) for row in rows],
    np.array([r[1] for r in rows], float),
)
train, val, test = (
    np.load(options.run / "split.npz")[f"{p}_idx"] for p in ("train", "val", "test")
)

results = []
for radius in (2, 3):
    generator = rdFingerprintGenerator.GetMorganGenerator(radius, fpSize=8192)
    rows = [generator.GetCountFingerprintAsNumPy(each).astype(np.uint8) for each in molecules]
    counts = sparse.csr_array(np.array(rows)).astype(float)
    for kind, x in [("counts", counts), ("bits", counts.sign())]:
        for penalty in (3, 10, 30):
            errors = Ridge(penalty).fit(x[train], labels[train]).predict(x) - labels
            name = f"radius {radius}, {kind}, penalty {penalty}"
            results.append((np.abs(errors[val]).mean(), name, errors[test]))
_, name, errors = min(results, key=lambda result: result[0])
print(f"{name}: test MAE {np.abs(errors).mean():.3f}, RMSE {np.mean(errors**2) ** 0.5:.3f}")
