"""Draw the features that a CCN learned, by t-SNE, coloured by what it predicts.

python examples/ccn_features.py runs/hcep cep.csv
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from schnetpack_savenet import load_model, read_structures

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("table", type=Path, help="a CSV file with a column of SMILES")
parser.add_argument("-n", type=int, default=3000, help="how many of its molecules to draw")
parser.add_argument("-o", "--output", default="features.png")
options = parser.parse_args()

predictor, pooled = load_model(options.model), []
[name], [head] = predictor.properties, predictor.model.output_modules
# What the head's last MLP is given: one vector for each molecule.
head.mlp.register_forward_pre_hook(lambda _, inputs: pooled.append(inputs[0].numpy(force=True)))
molecules = itertools.islice(read_structures(options.table), options.n)
values = [result[name] for result in predictor.predict(molecules)]
points = TSNE(perplexity=min(30, len(values) / 4), random_state=0).fit_transform(np.vstack(pooled))

figure = Figure(figsize=(6.5, 5), layout="constrained")
axes = figure.subplots()
figure.colorbar(axes.scatter(*points.T, c=values, s=7), label=f"predicted {name}")
axes.set(xticks=[], yticks=[], title=f"t-SNE of a CCN's features for {len(values)} molecules")
figure.savefig(options.output, dpi=150)
print(f"Wrote {options.output}")
