"""Step a model many times, and draw it against the simulator.

spktrain experiment=nbody_rollout run.id=rollout
python examples/nbody_rollout.py runs/rollout
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.animation import PillowWriter
from matplotlib.figure import Figure
from omegaconf import OmegaConf

from schnetpack_savenet import ParticleModel
from schnetpack_savenet.nbody.simulator import STEP, draw, simulate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
parser.add_argument("--steps", type=int, default=25)
parser.add_argument("-o", "--output", default="rollout.gif")
options = parser.parse_args()

data, model = OmegaConf.load(options.run / "config.yaml").data, ParticleModel(options.run)
x, v, charges = draw(data.task, 200, seed=data.seed + 1)  # not the trajectories of training
true, learned = [(x, v)], [(x, v)]
for _ in range(options.steps):
    true.append(simulate(data.task, *true[-1], charges, data.horizon))
    result = model(*learned[-1], charges)
    learned.append((result["positions"], result["final_velocities"]))
true, learned = np.array(true)[:, 0], np.array(learned)[:, 0]  # (time, sample, particle, axis)
times = STEP * data.horizon * np.arange(len(true))
paths = {"model": learned, "free flight": x + times[:, None, None, None] * v}
errors = {name: ((path - true) ** 2).mean(axis=(2, 3)) for name, path in paths.items()}
shown = np.argsort(errors["model"][-1])[len(x) // 2]

figure = Figure(figsize=(9, 4.2), layout="constrained")
scene, chart = figure.subplots(1, 2)
for name, error in errors.items():
    chart.semilogy(times[1:], error.mean(axis=1)[1:], label=name)
chart.set(xlabel="time", ylabel="mean squared error", title=f"{len(x)} systems")
chart.legend()
now = chart.axvline(0, color="grey")
colors = np.where(charges[shown] > 0, "tab:red", "tab:blue")
low, high = true[:, shown].min(axis=(0, 1)) - 0.5, true[:, shown].max(axis=(0, 1)) + 0.5

writer = PillowWriter(fps=6)
with writer.saving(figure, options.output, dpi=80):
    for step, time in enumerate(times):
        scene.clear()
        for particle, color in enumerate(colors):
            for path, line, marker in [(true, "-", "o"), (learned, ":", "x")]:
                trail = path[: step + 1, shown, particle, :2].T
                scene.plot(*trail, color=color, ls=line, marker=marker, markevery=[-1], mfc="none")
        title = "the median system: simulator ○, model ✕"
        scene.set(
            xlim=(low[0], high[0]), ylim=(low[1], high[1]), xlabel="x", ylabel="y", title=title
        )
        now.set_xdata([time])
        writer.grab_frame()
final = [error[-1].mean() for error in errors.values()]
print(
    f"Wrote {options.output}. MSE at time {times[-1]:g}, model and free flight:",
    "{:.4f} and {:.4f}".format(*final),
)
