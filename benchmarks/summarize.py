"""The paper's std. MAE and log MAE over some runs: python benchmarks/summarize.py runs/qm9_*

Each target's test MAE is divided by the standard deviation of its training labels, after the
database's atom references are taken out. Std. MAE is the mean of those ratios, in percent, and
log MAE the mean of their natural logarithms. Start it in the folder that the runs were started in.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from common import load_data
from omegaconf import OmegaConf


def ratios(run):
    """By target."""
    config = OmegaConf.load(run / "config.yaml")
    config.run.work_dir = str(Path.cwd())
    data, found = load_data(config, str(run / "split.npz")), {}
    for name, errors in json.loads((run / "metrics.json").read_text()).items():
        references, labels = data.database.atomrefs.get(name), []
        for batch in data.scan([name]):
            labels.append(batch[name].flatten())
            if references is not None:
                labels[-1] = labels[-1] - batch["_idx_m"].bincount(
                    references[batch["_atomic_numbers"]]
                )
        found[name] = errors["mae"] / np.nanstd(np.concatenate(labels))
    return found


def summary(values):
    return 100 * np.mean(values), np.mean(np.log(values))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    found = [(run, *each) for run in parser.parse_args().runs for each in ratios(run).items()]
    for run, name, ratio in found:
        print(f"{run.name:<24}{name:<28}{100 * ratio:.3f}%")
    print("std. MAE {:.3f}%, log MAE {:.3f}".format(*summary([each[2] for each in found])))
