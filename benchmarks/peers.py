"""SaVeNet-B against PaiNN, TensorNet and MACE at four jobs, in float32: a table and a plot.

The first run installs the peers into an environment of their own.
"""

import argparse
import itertools
import json
import math
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import ase.io
import hydra
import matplotlib.pyplot as plt
import torch
from ase import Atoms
from race import Contestant, hardware, race
from schnetpack_models import model_config
from systems import conformers, silicon

from schnetpack_savenet.data import qm9

HERE, OURS, MUON = Path(__file__).parent, "SaVeNet-B", "SaVeNet-B with Muon"
PEERS = {
    "PaiNN 3 x 128": ("schnetpack_models.py", "painn"),
    "PaiNN 8 x 128": ("schnetpack_models.py", "painn", 8),
    "TensorNet 2 x 128": ("other_models.py", "tensornet"),
    "MACE 128, L=1": ("other_models.py", "mace"),
}
WEIGHED = OURS, "PaiNN 3 x 128"


def qm9_sample():
    molecules = itertools.islice(qm9.molecules(), 1000, 129_000, 2000)
    return [Atoms(atoms.numbers, atoms.positions) for atoms, _ in molecules]


# The structures, the batch size (0 for MD), whether there are forces, and how many times a step
# multiplies by each matrix of weights or forms its gradient.
JOBS = {
    "QM9 training": (qm9_sample, 64, False, 3),
    "force training": (lambda: conformers(10), 10, True, 6),
    "27 atoms": (lambda: conformers(1), 0, True, 2),
    "1,000 Si atoms": (lambda: [silicon(5)], 0, True, 2),
}


def install(folder):
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        packages = ["-r", HERE / "peers.txt", f"torch=={torch.__version__.split('+')[0]}"]
        subprocess.run([python, "-m", "pip", "install", *packages], check=True)
        done.touch()
    return str(python)


def product_rate():
    """FLOP/s of a large float32 matrix product, at best."""
    a, out = torch.randn(2048, 2048), torch.empty(2048, 2048)
    return 2 * 2048**3 / min(timeit.repeat(lambda: torch.mm(a, a, out=out), number=1, repeat=8))


def flops_per_atom():
    """Of one pass through SaVeNet-B's dense layers. The pairs' kernels come on top."""
    model = hydra.utils.instantiate(model_config("savenet"))
    linear = [(name, m) for name, m in model.named_modules() if isinstance(m, torch.nn.Linear)]
    uses = {"mix": 3, "filter": 0, "frame_map": 0}
    return sum(2 * m.weight.numel() * uses.get(name.split(".")[-1], 1) for name, m in linear)


def measure(job, peers, python, rounds):
    make_frames, batch_size, forces, passes = JOBS[job]
    entries = {OURS: ("schnetpack_models.py", "savenet"), **{name: PEERS[name] for name in peers}}
    if batch_size:
        entries[MUON] = (*entries[OURS], None, True)
    with tempfile.TemporaryDirectory() as folder:
        ase.io.write(path := f"{folder}/frames.xyz", frames := make_frames())
        contestants = {
            name: Contestant(
                HERE / file,
                (path, batch_size, forces, *settings),
                python if file == "other_models.py" else sys.executable,
                tuned=name in PEERS,
                weighed=name in WEIGHED,
            )
            for name, (file, *settings) in entries.items()
        }
        results = race(contestants, rounds)
    n_atoms = sum(map(len, frames)) * (batch_size or 1) / len(frames)
    limit = passes * n_atoms * flops_per_atom() / product_rate()
    return {"limit": limit, "results": {name: each._asdict() for name, each in results.items()}}


def best(measured, name):
    return min(measured["results"][name]["seconds"]) if name in measured["results"] else math.inf


def table(jobs):
    def row(title, cell):
        return "| " + " | ".join([title, *(cell(each) for each in jobs.values())]) + " |"

    def figures(measured, name):
        if not (result := measured["results"].get(name)):
            return ""
        return " / ".join(f"{1e3 * each:,.{int(each < 0.1)}f}" for each in result["seconds"])

    def lead(measured):
        return f"**{min(best(measured, peer) for peer in PEERS) / best(measured, OURS):.1f}x**"

    def memory(measured):
        return " / ".join(f"{measured['results'][name]['memory'] / 1e6:.0f}" for name in WEIGHED)

    return [
        "| ms per step | " + " | ".join(jobs) + " |",
        "| --- " * (1 + len(jobs)) + "|",
        *(row(name, lambda m, name=name: figures(m, name)) for name in [*PEERS, OURS, MUON]),
        row("**lead over the best peer**", lead),
        row("dense layers alone, at the best rate", lambda m: f"{1e3 * m['limit']:.1f}"),
        row(f"peak MB: {' / '.join(WEIGHED)}", memory),
    ]


def plot(jobs, path):
    names = [name for name in [OURS, *PEERS] if all(name in m["results"] for m in jobs.values())]
    figure, panels = plt.subplots(1, len(jobs), figsize=(10, 2.2), sharey=True, squeeze=False)
    for axes, (job, measured) in zip(panels[0], jobs.items(), strict=True):
        times = [1e3 * best(measured, name) for name in names]
        bars = axes.barh(names, times, color=["tab:blue"] + ["silver"] * len(PEERS))
        axes.bar_label(bars, [f"{each:,.{int(each < 100)}f}" for each in times], padding=2)
        axes.set(title=f"{job}, ms", xticks=[], xlim=(0, 1.3 * max(times)))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0, 0].invert_yaxis()
    figure.savefig(path, dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--environment", type=Path, default=".venv-peers")
    parser.add_argument("--output", type=Path, default="runs/peers")
    options = parser.parse_args()
    python = install(options.environment)
    options.output.mkdir(parents=True, exist_ok=True)
    record = options.output / "peers.json"  # so that a part can be repeated alone
    jobs = json.loads(record.read_text()) if record.exists() else {}
    for job in options.jobs:
        earlier = jobs.get(job, {}).get("results", {})
        jobs[job] = measure(job, options.peers, python, options.rounds)
        jobs[job]["results"] = earlier | jobs[job]["results"]
        record.write_text(json.dumps(jobs, indent=1))
    (options.output / "peers.md").write_text(text := "\n".join([hardware(), "", *table(jobs), ""]))
    plot(jobs, options.output / "peers.png")
    print(text)
