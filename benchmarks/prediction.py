"""Time prediction and relaxation for many molecules at once.

Prediction is held against the bare model, and TorchSim against a loop over ASE's calculator.
"""

import statistics
import time

import numpy as np
import torch
import torch_sim as ts
from ase.build import molecule
from ase.optimize import FIRE

from schnetpack_savenet import SaVeNetCalculator, SaVeNetTorchSim, load_model
from schnetpack_savenet.inference.structures import cast_batch

from .lib.machine import hardware, seconds_of
from .lib.structures import qm9_molecules

MAX_FORCE = 0.05  # eV/Å


def medians(jobs, rounds):
    """Return the seconds for each job. They take turns, and a first round does not count."""
    times = [[seconds_of(job) for job in jobs] for _ in range(1 + rounds)]
    return [statistics.median(own) for own in zip(*times[1:], strict=True)]


def throughput(name, count=1000):
    predictor, frames = load_model(name, "cpu"), qm9_molecules(count)
    # The bare model must get the very batches that `predict` makes.
    batches = [predictor._join(group) for group in predictor._groups(frames)]
    batches = [cast_batch(batch, torch.float32) for batch in batches]

    @torch.no_grad()
    def bare():
        return [predictor.model(dict(batch)) for batch in batches]

    ours, floor = medians([lambda: predictor.predict(frames, predictor.usual_properties), bare], 5)
    print(f"predict: {count / ours:.0f} molecules/s, {floor / ours:.0%} of the bare model's rate")


def relaxation(count=100):
    frames, rng = [molecule("CH3CH2OH") for _ in range(count)], np.random.default_rng(0)
    for atoms in frames:
        atoms.rattle(0.05, rng=rng)
    calc, model = SaVeNetCalculator("ethanol", "cpu"), SaVeNetTorchSim("ethanol", "cpu")
    converged = ts.generate_force_convergence_fn(MAX_FORCE, include_cell_forces=False)

    start = time.perf_counter()
    for atoms in (each.copy() for each in frames):
        atoms.calc = calc
        FIRE(atoms, logfile=None).run(fmax=MAX_FORCE)
    middle = time.perf_counter()
    state = ts.optimize(frames, model, optimizer=ts.Optimizer.fire, convergence_fn=converged)
    loop, batched = middle - start, time.perf_counter() - middle
    print(
        f"FIRE on {count} ethanols: ASE {loop:.1f} s, TorchSim {batched:.1f} s; "
        f"largest force left {state.forces.norm(dim=1).max():.3f} eV/Å"
    )


def add_arguments(parser):
    parser.add_argument("model", nargs="?", default="qm9", help="for the throughput on QM9")


def main(options):
    print(hardware())
    throughput(options.model)
    relaxation()
