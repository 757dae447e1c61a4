"""QM9's U0 error against wall-clock time, for SaVeNet and for PaiNN, on one split.

It makes the runs that are named, by default all that are missing, and plots all that exist.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from common import configure, load_data
from probes import spktrain


def watched(n_steps, n_batches):
    """Validation within the epoch, on about 1,000 molecules."""
    return f"trainer.val_check_interval={n_steps}", f"trainer.limit_val_batches={n_batches}"


OURS = "experiment=qm9", "task.plots=false"
RUNS = {
    "stock": (
        "PaiNN, SchNetPack's recipe",
        *("experiment=qm9_atomwise", "+trainer.max_time=00:00:30:00", "data.num_workers=0"),
        *watched(100, 10),
    ),
    "painn": (
        "PaiNN, this recipe",
        *(*OURS, "model/representation=painn", "trainer.max_time=00:00:08:00"),
        *watched(100, 16),
    ),
    "brief": ("SaVeNet, set to 1 minute", *OURS, "trainer.max_time=00:00:01:00", *watched(100, 16)),
    "full": ("SaVeNet, set to 1 hour", *OURS, "trainer.max_time=00:01:00:00"),
}


def plot(curves, path):
    figure, axes = plt.subplots(figsize=(6, 3.8))
    for name, (seconds, errors) in curves.items():
        axes.loglog(seconds / 60, 1e3 * errors, marker=".", label=RUNS[name][0])
    axes.set(xlabel="minutes since the command started", ylabel="validation MAE of U0, meV")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(plt.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    folder = Path("runs", "time_to_accuracy").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    # This also builds the database, which SchNetPack's own experiment would try to download.
    load_data(configure(*OURS), split := str(folder / "split.npz"))
    for name in parser.parse_args().runs:
        if not (folder / name).exists():
            place = f"run.path={folder}", f"run.id={name}", f"+data.split_file={split}"
            spktrain("Curve" if name == "full" else "CurveAlone", *place, *RUNS[name][1:])

    files = {name: folder / name / "curve.csv" for name in RUNS}
    curves = {n: np.loadtxt(f, delimiter=",", ndmin=2).T for n, f in files.items() if f.exists()}
    for name, (seconds, errors) in curves.items():
        print(f"{RUNS[name][0]}: {1e3 * errors[-1]:.1f} meV after {seconds[-1]:.0f} s")
        if "stock" in curves and (below := seconds[errors <= curves["stock"][1].min()]).size:
            print(f"  at the stock run's best error after {below[0]:.0f} s")
    plot(curves, folder / "time_to_accuracy.png")
