"""Plot QM9's U0 error against wall-clock time, for SaVeNet and PaiNN.

It makes the runs that are named, by default all that are missing, and plots all that exist. All
have the same split.
"""

from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

from .lib.experiments import configure, load_data
from .lib.probes import Curve, CurveAlone, spktrain


class Run(NamedTuple):
    label: str
    overrides: list[str]
    probe: type = CurveAlone


def watched(n_batches):
    """Return overrides that validate every 100 steps, on that many batches."""
    return ["trainer.val_check_interval=100", f"trainer.limit_val_batches={n_batches}"]


# The stock experiment's batches have 100 molecules and ours 64, so both validate on about 1,000.
STOCK = ["experiment=qm9_atomwise", "data.num_workers=0", *watched(10)]
OURS = ["experiment=qm9", "task.plots=false"]
RUNS = {
    "stock": Run("PaiNN, SchNetPack's recipe", [*STOCK, "+trainer.max_time=00:00:30:00"]),
    "painn": Run(
        "PaiNN, this recipe",
        [*OURS, "model/representation=painn", "trainer.max_time=00:00:08:00", *watched(16)],
    ),
    "brief": Run("SaVeNet, set to 1 minute", [*OURS, "trainer.max_time=00:00:01:00", *watched(16)]),
    "full": Run("SaVeNet, set to 1 hour", [*OURS, "trainer.max_time=00:01:00:00"], Curve),
}


def plot(curves, path):
    figure, axes = plt.subplots(figsize=(6, 3.8))
    for name, (seconds, errors) in curves.items():
        axes.loglog(seconds / 60, 1e3 * errors, marker=".", label=RUNS[name].label)
    axes.set(xlabel="minutes since the command started", ylabel="validation MAE of U0, meV")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(plt.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110, bbox_inches="tight")


def add_arguments(parser):
    parser.add_argument("--runs", nargs="*", choices=RUNS, default=list(RUNS))


def main(options):
    folder = Path("runs", "time_to_accuracy").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    split = str(folder / "split.npz")
    # This also builds the database, which SchNetPack's own experiment would try to download.
    load_data(configure(*OURS), split)
    for name in options.runs:
        if not (folder / name).exists():
            place = f"run.path={folder}", f"run.id={name}", f"+data.split_file={split}"
            spktrain(RUNS[name].probe, *place, *RUNS[name].overrides)

    files = {name: folder / name / "curve.csv" for name in RUNS}
    curves = {n: np.loadtxt(f, delimiter=",", ndmin=2).T for n, f in files.items() if f.exists()}
    for name, (seconds, errors) in curves.items():
        print(f"{RUNS[name].label}: {1e3 * errors[-1]:.1f} meV after {seconds[-1]:.0f} s")
    if "brief" in curves and "painn" in curves:
        target = curves["brief"][1][-1]
        seconds, errors = curves["painn"]
        if (reached := seconds[errors <= target]).size:
            print(f"Under one recipe, PaiNN passes {1e3 * target:.1f} meV after {reached[0]:.0f} s")
    plot(curves, folder / "time_to_accuracy.png")
