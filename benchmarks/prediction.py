"""Many molecules at once, against the bare model and against a loop over ASE's calculator."""

import argparse
import statistics
import time
from itertools import islice

import numpy as np
import torch
import torch_sim as ts
from ase.build import molecule
from ase.optimize import FIRE
from race import hardware

from schnetpack_savenet import SaVeNetCalculator, SaVeNetTorchSim, load_model
from schnetpack_savenet.data import qm9
from schnetpack_savenet.inference.structures import cast_batch


def medians(jobs, rounds):
    """Seconds for each, in turns."""
    times = [[] for _ in jobs]
    for _ in range(rounds + 1):
        for job, own in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in times]


def throughput(name):
    predictor = load_model(name, "cpu")
    frames = [atoms for atoms, _ in islice(qm9.molecules(), 20_000, 21_000)]
    batches = [
        cast_batch(predictor._join(group), torch.float32) for group in predictor._groups(frames)
    ]

    @torch.no_grad()
    def bare():
        return [predictor.model(dict(batch)) for batch in batches]

    ours, floor = medians([lambda: predictor.predict(frames, predictor.usual_properties), bare], 5)
    print(f"predict: {1000 / ours:.0f} molecules/s, {floor / ours:.0%} of the bare model's rate")


def relaxation():
    frames, rng = [molecule("CH3CH2OH") for _ in range(100)], np.random.default_rng(0)
    for atoms in frames:
        atoms.rattle(0.05, rng=rng)
    calc, model = SaVeNetCalculator("ethanol", "cpu"), SaVeNetTorchSim("ethanol", "cpu")

    start = time.perf_counter()
    for atoms in (each.copy() for each in frames):
        atoms.calc = calc
        FIRE(atoms, logfile=None).run(fmax=0.05)
    middle, converged = (
        time.perf_counter(),
        ts.generate_force_convergence_fn(0.05, include_cell_forces=False),
    )
    state = ts.optimize(frames, model, optimizer=ts.Optimizer.fire, convergence_fn=converged)
    loop, batched = middle - start, time.perf_counter() - middle
    print(
        f"FIRE on 100 ethanols: ASE {loop:.1f} s, TorchSim {batched:.1f} s, {loop / batched:.1f} "
        f"times as fast; largest force left {state.forces.norm(dim=1).max():.3f} eV/Å"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="qm9", help="for the throughput on QM9")
    name = parser.parse_args().model
    print(hardware())
    throughput(name)
    relaxation()
