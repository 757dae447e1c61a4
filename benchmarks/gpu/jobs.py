"""The measurements of run.py, one for each process: jobs.py DEVICE JOB [ARGUMENT...]"""

import json
import os
import statistics
import sys
import time
from pathlib import Path

import hydra
import numpy as np
import pytorch_lightning as pl
import torch
from ase import units
from ase.build import bulk, molecule
from ase.md.verlet import VelocityVerlet
from common import configure, load_data
from pack import N_MOLECULES, write_sample
from race import hardware, peak_memory
from schnetpack_models import calculator

DEVICE = sys.argv[1]
ON_GPU = DEVICE == "cuda"
DATA = [f"data.datapath='{Path('qm9.db').resolve()}'", "data.num_val=32", "data.num_test=32"]


def finish(value, remark=""):
    print("\nRESULT", json.dumps([value, remark]), flush=True)
    sys.exit()


def clock():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def prepare():
    if ON_GPU and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA GPU")
    if not Path("qm9.db").exists():
        write_sample(Path("qm9.db"))
    finish(0, f"{torch.cuda.get_device_name() if ON_GPU else 'no GPU'}; {hardware()}")


class Stopwatch(pl.Callback):
    """Times the last epoch, and ends the run."""

    def on_train_epoch_start(self, trainer, module):
        self.start = clock()

    def on_train_batch_end(self, trainer, *_):
        if trainer.is_last_batch and trainer.current_epoch == trainer.max_epochs - 1:
            finish(len(trainer.datamodule.train_dataset) / (clock() - self.start))


def train(kind):
    import schnetpack.cli

    if kind == "painn":
        job = ["experiment=qm9_atomwise", "model/representation=painn", "trainer.max_epochs=2"]
    else:  # the direction noise, and with it the first graph, ends in the first epoch
        job = ["experiment=qm9", "model/representation=savenet", "trainer.max_epochs=3"]
        job += ["trainer.precision=bf16-mixed"] * (kind == "bf16" and ON_GPU)
    os.environ["SAVENET_GRAPHS"] = "0" if kind == "eager" else "1"
    job += [*DATA, f"data.num_train={N_MOLECULES if ON_GPU else 128}", "data.batch_size=128"]
    job += ["+callbacks.stopwatch._target_=__main__.Stopwatch"]
    config = configure(
        *job, f"trainer.accelerator={DEVICE}", "print_config=false", f"run.id={kind}"
    )
    Path(kind).mkdir()
    os.chdir(kind)
    schnetpack.cli.train(config)


def memory():
    """Weights, gradients and the optimiser's state included."""
    from schnetpack_savenet import Muon
    from schnetpack_savenet.inference.structures import cast_batch

    largest, none = N_MOLECULES + np.arange(64), np.arange(0)
    np.savez("largest.npz", train_idx=largest, val_idx=none, test_idx=none)
    config = configure(
        "experiment=qm9", DATA[0], "data.num_train=64", "data.num_val=0", "data.num_test=0"
    )
    batch = next(load_data(config, "largest.npz").sample())
    model = hydra.utils.instantiate(config.model).to(DEVICE)
    optimizer = Muon(model.named_parameters())

    def step():
        optimizer.zero_grad()
        inputs = cast_batch({key: value.to(DEVICE) for key, value in batch.items()}, torch.float32)
        model(inputs)["energy_U0"].abs().mean().backward()
        optimizer.step()

    step()
    if not ON_GPU:
        finish(peak_memory(step) / 1e9)
    torch.cuda.reset_peak_memory_stats()
    step()
    finish(torch.cuda.max_memory_allocated() / 1e9)


def simulation(representation, n_atoms):
    """A function that runs some steps at 300 K, always from the same start."""
    cells = (5, 10, 25) if ON_GPU else 2
    ethanol = molecule("CH3CH2OH", cell=[1, 3.6, 1])
    atoms = ethanol.repeat((1, 3, 1)) if n_atoms == "27" else bulk("Si", cubic=True).repeat(cells)
    atoms.calc = calculator(representation, Path(f"{representation}.model"), DEVICE)
    start, masses = atoms.get_positions(), atoms.get_masses()[:, None]
    momenta = np.random.default_rng(0).normal(size=start.shape) * (masses * units.kB * 300) ** 0.5

    def run(n_steps):
        atoms.set_positions(start)
        atoms.set_momenta(momenta)
        began = clock()
        VelocityVerlet(atoms, 0.5 * units.fs).run(n_steps)
        return 1000 * (clock() - began) / (n_steps + 1)

    return run


def md(representation, n_atoms):
    run = simulation(representation, n_atoms)
    run(6)
    slow = not ON_GPU or (representation, n_atoms) == ("painn", "10000")
    finish(statistics.median(run(5 if slow else 60) for _ in range(3 if slow else 7)))


def soak():
    """After the first 1,000 steps, up to 100,000 as time allows."""
    run, length = simulation("savenet", "27"), 50
    deadline = float(os.environ["DEADLINE"]) - 5

    def held():
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return np.array([torch.cuda.memory_reserved(), pages * os.sysconf("SC_PAGE_SIZE")]) / 1e6

    for _ in range(20 if ON_GPU else 1):
        run(length)
    before, n_steps = held(), 0
    while n_steps < (100_000 if ON_GPU else 100) and time.time() < deadline:
        run(length)
        n_steps += length
    on_device, on_host = held() - before
    finish(on_device, f"in {n_steps:,} steps; {on_host:.0f} MB on the host")


if __name__ == "__main__":
    {job.__name__: job for job in (prepare, train, memory, md, soak)}[sys.argv[2]](*sys.argv[3:])
