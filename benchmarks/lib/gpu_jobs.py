"""The `gpu` benchmark makes each of these measurements in a process of its own.

The arguments are the device, the job's name and the job's own. A job's last line is its result.
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
from ase import units
from ase.build import bulk, molecule
from ase.md.verlet import VelocityVerlet

from schnetpack_savenet import Muon

from ..offline import N_LARGEST, N_MOLECULES, write_sample
from .experiments import configure, forward, model_and_data, train_in
from .machine import hardware, peak_memory
from .models import calculator

DATABASE = Path("qm9.db").resolve()
SAVENET_B = "experiment=qm9", "model/representation=savenet"


def finish(value, remark=""):
    print("\nRESULT", json.dumps([value, remark]), flush=True)
    sys.exit()


def clock(device):
    """Return the time at which the device has done all that it was given."""
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def prepare(device):
    """Make the database unless it was unpacked, and name the hardware."""
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA GPU")
    if not DATABASE.exists():
        write_sample(DATABASE)
    finish(0, f"{torch.cuda.get_device_name() if device == 'cuda' else 'no GPU'}; {hardware()}")


class Stopwatch(pl.Callback):
    """This times the last epoch, and ends the run."""

    def on_train_epoch_start(self, trainer, task):
        self.start = clock(task.device.type)

    def on_train_batch_end(self, trainer, task, *_):
        if trainer.is_last_batch and trainer.current_epoch == trainer.max_epochs - 1:
            finish(len(trainer.datamodule.train_dataset) / (clock(task.device.type) - self.start))


def train(device, kind):
    """Measure molecules per second for "painn", "savenet", or the latter as "bf16" or "eager"."""
    if kind == "painn":
        job = ["experiment=qm9_atomwise", "model/representation=painn", "trainer.max_epochs=2"]
    else:  # The direction noise, and with it the first graph, ends in the first epoch.
        job = [*SAVENET_B, "trainer.max_epochs=3"]
    if kind == "bf16" and device == "cuda":
        job.append("trainer.precision=bf16-mixed")
    os.environ["SAVENET_GRAPHS"] = "0" if kind == "eager" else "1"
    job += [f"data.datapath='{DATABASE}'", "data.batch_size=128"]
    job += [f"data.num_train={N_MOLECULES if device == 'cuda' else 128}"]
    job += ["data.num_val=32", "data.num_test=32", "+callbacks.probe._target_=__main__.Stopwatch"]
    job += [f"trainer.accelerator={device}", "print_config=false", f"run.id={kind}"]
    train_in(Path(kind), configure(*job))


def memory(device):
    """Measure a training step's peak in GB, on a GPU with the weights and the optimiser's state."""
    largest, none = N_MOLECULES + np.arange(N_LARGEST), np.arange(0)
    np.savez("largest.npz", train_idx=largest, val_idx=none, test_idx=none)
    sizes = f"data.num_train={N_LARGEST}", "data.num_val=0", "data.num_test=0"
    config = configure(*SAVENET_B, f"data.datapath='{DATABASE}'", *sizes)
    model, data = model_and_data(config, "largest.npz")
    batch = next(data.sample())
    optimizer = Muon(model.to(device).named_parameters())

    def step():
        optimizer.zero_grad()
        inputs = {key: value.to(device) for key, value in batch.items()}
        forward(model, inputs)["energy_U0"].abs().mean().backward()
        optimizer.step()

    step()
    if device != "cuda":
        finish(peak_memory(step) / 1e9)
    torch.cuda.reset_peak_memory_stats()
    step()
    finish(torch.cuda.max_memory_allocated() / 1e9)


def simulation(device, representation, system):
    """Return a function that runs some steps at 300 K from one start, and gives the ms for each."""
    if system == "molecules":
        atoms = molecule("CH3CH2OH", cell=[1, 3.6, 1]).repeat((1, 3, 1))
    else:
        atoms = bulk("Si", cubic=True).repeat((5, 10, 25) if device == "cuda" else 2)
    atoms.calc = calculator(representation, device)
    start, masses = atoms.get_positions(), atoms.get_masses()[:, None]
    momenta = np.random.default_rng(0).normal(size=start.shape) * (masses * units.kB * 300) ** 0.5

    def run(n_steps):
        atoms.set_positions(start)
        atoms.set_momenta(momenta)
        began = clock(device)
        VelocityVerlet(atoms, 0.5 * units.fs).run(n_steps)
        return 1000 * (clock(device) - began) / (n_steps + 1)

    return run


def md(device, representation, system):
    """Measure the ms for a step of 27 atoms in "molecules", or of 10,000 in a "crystal"."""
    run = simulation(device, representation, system)
    run(6)
    slow = device != "cuda" or (representation, system) == ("painn", "crystal")
    n_rounds, n_steps = (3, 5) if slow else (7, 60)
    finish(statistics.median(run(n_steps) for _ in range(n_rounds)))


def soak(device):
    """Measure how many MB dynamics gains after its first 1,000 steps, in up to 100,000 more."""
    run, length = simulation(device, "savenet", "molecules"), 50
    n_first, n_most = (1000, 100_000) if device == "cuda" else (50, 100)
    deadline = float(os.environ["DEADLINE"]) - 5

    def held():
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return np.array([torch.cuda.memory_reserved(), pages * os.sysconf("SC_PAGE_SIZE")]) / 1e6

    for _ in range(n_first // length):
        run(length)
    before, n_steps = held(), 0
    while n_steps < n_most and time.time() < deadline:
        run(length)
        n_steps += length
    on_device, on_host = held() - before
    finish(on_device, f"in {n_steps:,} steps; {on_host:.0f} MB on the host")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (prepare, train, memory, md, soak)}
    device, name, *arguments = sys.argv[1:]
    jobs[name](device, *arguments)
