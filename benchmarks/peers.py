"""Time SaVeNet-B against PaiNN, TensorNet and MACE at four jobs.

It writes a table and a plot. The first run that needs TensorNet or MACE installs them into an
environment of their own.
"""

import json
import math
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import ase.io
import hydra
import matplotlib.pyplot as plt
import torch

from .lib import models, other_models
from .lib.machine import hardware
from .lib.processes import REQUIREMENTS
from .lib.race import Contestant, race
from .lib.structures import conformers, qm9_molecules, silicon
from .lib.tables import header, row

OURS, MUON = "SaVeNet-B", "SaVeNet-B with Muon"
# Each has the module that builds it, and the arguments for that module's `make_jobs`.
MODELS = {
    "PaiNN 3 x 128": (models, {"name": "painn"}),
    "PaiNN 8 x 128": (models, {"name": "painn", "n_layers": 8}),
    "TensorNet 2 x 128": (other_models, {"name": "tensornet"}),
    "MACE 128, L=1": (other_models, {"name": "mace"}),
    OURS: (models, {"name": "savenet"}),
    MUON: (models, {"name": "savenet", "muon": True}),
}
PEERS = [name for name in MODELS if name not in (OURS, MUON)]
WEIGHED = OURS, "PaiNN 3 x 128"


class Job(NamedTuple):
    make_frames: Callable
    batch_size: int | None  # None for dynamics
    forces: bool
    passes: int  # how often a step multiplies by each matrix of weights, or forms its gradient


JOBS = {
    "QM9 training": Job(lambda: qm9_molecules(64, first=1000, step=2000), 64, False, passes=3),
    "force training": Job(lambda: conformers(10), 10, True, passes=6),
    "27 atoms": Job(lambda: conformers(1), None, True, passes=2),
    "1,000 Si atoms": Job(lambda: [silicon(5)], None, True, passes=2),
}


def install(folder):
    """Make the peers' environment unless it is there, and return its Python."""
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        packages = ["-r", REQUIREMENTS / "peers.txt", f"torch=={torch.__version__.split('+')[0]}"]
        subprocess.run([python, "-m", "pip", "install", *packages], check=True)
        done.touch()
    return str(python)


def product_rate():
    """Return the best FLOP/s of a large float32 matrix product."""
    a, out = torch.randn(2048, 2048), torch.empty(2048, 2048)
    return 2 * 2048**3 / min(timeit.repeat(lambda: torch.mm(a, a, out=out), number=1, repeat=8))


def flops_per_atom():
    """Count the FLOPs of a pass through SaVeNet-B's dense layers, without the pairs' kernels."""
    model = hydra.utils.instantiate(models.model_config("savenet"))
    linear = [(name, m) for name, m in model.named_modules() if isinstance(m, torch.nn.Linear)]
    # `mix` acts on three components of a vector. The other two act on pairs, inside the kernels.
    uses = {"mix": 3, "filter": 0, "frame_map": 0}
    return sum(2 * m.weight.numel() * uses.get(name.split(".")[-1], 1) for name, m in linear)


def measure(job, options):
    """Return each model's times at a job, and the least time that the dense layers need."""
    names = [OURS, *options.peers]
    if job.batch_size:
        names.append(MUON)
    frames = job.make_frames()
    with tempfile.TemporaryDirectory() as folder:
        work = {"path": f"{folder}/frames.xyz", "batch_size": job.batch_size, "forces": job.forces}
        ase.io.write(work["path"], frames)
        contestants = {}
        for name in names:
            module, settings = MODELS[name]
            python = install(options.environment) if module is other_models else sys.executable
            contestants[name] = Contestant(
                module.__name__,
                work | settings,
                python,
                tuned=name in PEERS,
                weighed=name in WEIGHED and bool(job.batch_size),  # `scaling` weighs dynamics.
            )
        results = race(contestants, options.rounds)
    n_atoms = sum(map(len, frames)) * (job.batch_size or 1) / len(frames)
    limit = job.passes * n_atoms * flops_per_atom() / product_rate()
    return {"limit": limit, "results": {name: each._asdict() for name, each in results.items()}}


def best(measured, name):
    return min(measured["results"][name]["seconds"]) if name in measured["results"] else math.inf


def milliseconds(seconds):
    return f"{1e3 * seconds:.1f}" if seconds < 0.1 else f"{1e3 * seconds:,.0f}"


def table(jobs):
    def times(measured, name):
        result = measured["results"].get(name)
        return " / ".join(map(milliseconds, result["seconds"])) if result else ""

    def lead(measured):
        return f"**{min(best(measured, peer) for peer in PEERS) / best(measured, OURS):.1f}x**"

    def memory(measured):
        results = [measured["results"].get(name) for name in WEIGHED]
        return " / ".join(f"{x['memory'] / 1e6:.0f}" for x in results if x and x["memory"])

    columns = list(jobs.values())
    return [
        header("ms per step", *jobs),
        *(row(name, *(times(each, name) for each in columns)) for name in MODELS),
        row("**lead over the best peer**", *map(lead, columns)),
        row("dense layers alone, at the best rate", *(milliseconds(c["limit"]) for c in columns)),
        row(f"peak MB: {' / '.join(WEIGHED)}", *map(memory, columns)),
    ]


def plot(jobs, path):
    names = [name for name in [OURS, *PEERS] if all(name in m["results"] for m in jobs.values())]
    figure, panels = plt.subplots(1, len(jobs), figsize=(10, 2.2), sharey=True, squeeze=False)
    for axes, (job, measured) in zip(panels[0], jobs.items(), strict=True):
        times = [best(measured, name) for name in names]
        bars = axes.barh(names, times, color=["tab:blue"] + ["silver"] * len(PEERS))
        axes.bar_label(bars, [milliseconds(each) for each in times], padding=2)
        axes.set(title=f"{job}, ms", xticks=[], xlim=(0, 1.3 * max(times)))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0, 0].invert_yaxis()
    figure.savefig(path, dpi=110, bbox_inches="tight")


def add_arguments(parser):
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--environment", type=Path, default=".venv-peers")
    parser.add_argument("--output", type=Path, default="runs/peers")


def main(options):
    options.output.mkdir(parents=True, exist_ok=True)
    record = options.output / "peers.json"  # With it, a part can be repeated alone.
    jobs = json.loads(record.read_text()) if record.exists() else {}
    for job in options.jobs:
        earlier = jobs.get(job, {}).get("results", {})
        jobs[job] = measure(JOBS[job], options)
        jobs[job]["results"] = earlier | jobs[job]["results"]
        record.write_text(json.dumps(jobs, indent=1))
    text = "\n".join([hardware(), "", *table(jobs), ""])
    (options.output / "peers.md").write_text(text)
    plot(jobs, options.output / "peers.png")
    print(text)
