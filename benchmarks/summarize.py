"""Give the paper's std. MAE and log MAE over some finished runs.

Each target's test MAE is divided by the standard deviation of its training labels, after the
database's atom references are taken out. Std. MAE is the mean of those ratios, in percent, and
log MAE the mean of their natural logarithms. Start it in the folder that the runs were started in.
"""

import json
from pathlib import Path

import numpy as np
from omegaconf import OmegaConf

from .lib.experiments import load_data


def ratios(run):
    """Return each target's test MAE over the deviation of its labels."""
    config = OmegaConf.load(run / "config.yaml")
    config.run.work_dir = str(Path.cwd())
    data, found = load_data(config, str(run / "split.npz")), {}
    for name, errors in json.loads((run / "metrics.json").read_text()).items():
        references, labels = data.database.atomrefs.get(name), []
        for batch in data.scan([name]):
            values = batch[name].flatten()
            if references is not None:
                values = values - batch["_idx_m"].bincount(references[batch["_atomic_numbers"]])
            labels.append(values)
        found[name] = errors["mae"] / np.nanstd(np.concatenate(labels))
    return found


def summary(values):
    """Return the std. MAE and the log MAE of such ratios."""
    return 100 * np.mean(values), np.mean(np.log(values))


def add_arguments(parser):
    parser.add_argument("runs", nargs="+", type=Path)


def main(options):
    values = []
    for run in options.runs:
        for name, ratio in ratios(run).items():
            print(f"{run.name:<24}{name:<28}{100 * ratio:.3f}%")
            values.append(ratio)
    std, log = summary(values)
    print(f"std. MAE {std:.3f}%, log MAE {log:.3f}")
