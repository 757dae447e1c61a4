"""Repeat the paper's ablations, and one of the edge frame, at a size for a CPU.

Each run trains one model of 32 channels on the paper's twelve QM9 targets at once, with three
seeds. The errors are on 1,000 held-out molecules, which serve for nothing else. Finished runs are
not repeated.
"""

from pathlib import Path

import numpy as np
from omegaconf import OmegaConf

from .lib.experiments import configure, train_in
from .lib.tables import header, row
from .summarize import ratios, summary

NO_NOISE, NO_ACTIVATION = "direction_noise=0", "vector_activation=false"
# These are the rows of the paper's Table 7, at half its depths.
VARIANTS = {
    "3 layers, no noise, no activation": ["n_interactions=3", NO_NOISE, NO_ACTIVATION],
    "3 layers, no activation": ["n_interactions=3", NO_ACTIVATION],
    "4 layers, no activation": [NO_ACTIVATION],
    "4 layers": [],
    "6 layers": ["n_interactions=6"],
    "4 layers, the paper's frame": ["frame=centroid", "chiral=true"],
}
N_TEST = 1000


def train(name, settings, seed, options):
    """Return the std. MAE and the log MAE of one run."""
    job = ["experiment=qm9_all", "model/representation=savenet_small", f"seed={seed}"]
    job += [f"model.representation.{each}" for each in ["n_atom_basis=32", *settings]]
    job += [f"data.num_train={options.molecules}", "data.num_val=32", f"data.num_test={N_TEST}"]
    job += ["data.batch_size=32", f"trainer.max_epochs={options.epochs}"]
    config = configure(*job, f"run.id={name}", "task.plots=false", "print_config=false")
    OmegaConf.resolve(config.model)
    for head in config.model.output_modules:
        head.n_hidden = 32
    omega1 = [output.name for output in config.task.outputs].index("omega1")  # not the paper's
    del config.task.outputs[omega1], config.model.output_modules[omega1]
    run = Path("runs", name)
    if not (run / "metrics.json").exists():
        train_in(run, config)
    return summary(list(ratios(run).values()))


def add_arguments(parser):
    parser.add_argument("--molecules", type=int, default=5000)
    parser.add_argument("--epochs", type=int, default=3)


def main(options):
    rows = []
    for number, (label, settings) in enumerate(VARIANTS.items()):
        prefix = f"ablation{number}_{options.molecules}x{options.epochs}"
        results = [train(f"{prefix}_{seed}", settings, seed, options) for seed in range(3)]
        std, log = np.mean(results, axis=0)
        std_spread, log_spread = np.std(results, axis=0, ddof=1)
        rows.append(row(label, f"{std:.2f} ± {std_spread:.2f}", f"{log:.3f} ± {log_spread:.3f}"))
    print(header("", "std. MAE, %", "log MAE"), *rows, sep="\n")
