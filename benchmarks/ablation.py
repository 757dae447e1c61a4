"""The paper's Table 7 and the edge frame, at a size for a CPU, with three seeds.

Each run trains one model of 32 channels on the paper's twelve QM9 targets at once. The errors are
on 1,000 held-out molecules, which serve for nothing else. Finished runs are not repeated.
"""

import argparse
import contextlib
from pathlib import Path

import numpy as np
import schnetpack.cli
from common import configure
from omegaconf import OmegaConf
from summarize import ratios, summary

NO_NOISE, NO_ACTIVATION = "direction_noise=0", "vector_activation=false"
# Half the paper's depths.
VARIANTS = {
    "3 layers, no noise, no activation": ["n_interactions=3", NO_NOISE, NO_ACTIVATION],
    "3 layers, no activation": ["n_interactions=3", NO_ACTIVATION],
    "4 layers, no activation": [NO_ACTIVATION],
    "4 layers": [],
    "6 layers": ["n_interactions=6"],
    "4 layers, the paper's frame": ["frame=centroid", "chiral=true"],
}


def train(name, settings, seed, options):
    config = configure(
        *("experiment=qm9_all", "model/representation=savenet_small", f"seed={seed}"),
        *(f"model.representation.{each}" for each in ["n_atom_basis=32", *settings]),
        *(f"data.num_train={options.molecules}", "data.num_val=32", "data.num_test=1000"),
        *("data.batch_size=32", f"trainer.max_epochs={options.epochs}", f"run.id={name}"),
        *("task.plots=false", "print_config=false"),
    )
    OmegaConf.resolve(config.model)
    for head in config.model.output_modules:
        head.n_hidden = 32
    del config.task.outputs[10], config.model.output_modules[10]  # omega1 is not the paper's
    (run := Path("runs", name)).mkdir(parents=True, exist_ok=True)
    if not (run / "metrics.json").exists():
        with contextlib.chdir(run):
            schnetpack.cli.train(config)
    return summary(list(ratios(run).values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--molecules", type=int, default=5000)
    parser.add_argument("--epochs", type=int, default=3)
    options, rows = parser.parse_args(), []
    for number, (label, settings) in enumerate(VARIANTS.items()):
        prefix = f"ablation{number}_{options.molecules}x{options.epochs}"
        results = np.array(
            [train(f"{prefix}_{seed}", settings, seed, options) for seed in range(3)]
        )
        (std, log), (std_spread, log_spread) = results.mean(axis=0), results.std(axis=0, ddof=1)
        rows.append(f"| {label} | {std:.2f} ± {std_spread:.2f} | {log:.3f} ± {log_spread:.3f} |")
    print("| | std. MAE, % | log MAE |", "| --- | --- | --- |", *rows, sep="\n")
