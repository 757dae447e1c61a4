"""Give the columns of the paper's efficiency table for any representations.

Latency is one forward and backward pass on 64 QM9 molecules. Memory is the peak of tensors for the
64 largest molecules of the sample. FLOPs are those of a forward pass's matrix products, as torch
counts them, with SaVeNet in plain torch.
"""

import functools

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from schnetpack_savenet import SaVeNet

from .lib.experiments import configure, forward, model_and_data
from .lib.machine import hardware, peak_memory
from .lib.race import Contestant, race
from .lib.tables import header, row

BATCH_SIZE, N_BATCHES = 64, 4
JOB = ["experiment=qm9", f"data.batch_size={BATCH_SIZE}"]
JOB += ["data.num_train=10000", "data.num_val=0", "data.num_test=0"]


def prepare(name):
    return model_and_data(configure(*JOB, f"model/representation={name}"))


def both_passes(model, batch):
    model.zero_grad()
    forward(model, batch)["energy_U0"].sum().backward()


def make_jobs(name):
    model, data = prepare(name)
    return [functools.partial(both_passes, model, batch) for batch in data.sample(N_BATCHES)]


def costs(name):
    """Return a representation's GB of memory, its GFLOP, and its millions of parameters."""
    model, data = prepare(name)
    sizes = torch.cat([batch["_n_atoms"] for batch in data.train_dataset.scan([])])
    largest = data.train_dataset.__getitems__(np.argsort(sizes.numpy())[-BATCH_SIZE:].tolist())
    memory = peak_memory(functools.partial(both_passes, model, largest))
    if isinstance(model.representation, SaVeNet):
        model.representation.backend = "torch"
    with FlopCounterMode(display=False) as counter:
        for batch in data.sample(N_BATCHES):
            forward(model, batch)
    n_parameters = sum(each.numel() for each in model.parameters())
    return memory / 1e9, counter.get_total_flops() / N_BATCHES / 1e9, n_parameters / 1e6


def add_arguments(parser):
    parser.add_argument("representations", nargs="+", help="such as savenet, painn or ccn")
    parser.add_argument("--rounds", type=int, default=5)


def main(options):
    contestants = {name: Contestant(__name__, {"name": name}) for name in options.representations}
    rows = []
    for name, result in race(contestants, options.rounds).items():
        [seconds] = result.seconds
        speed = f"{1000 * seconds:.0f}", f"{BATCH_SIZE / seconds:.0f}"
        rows.append(row(name, *speed, *(f"{each:.2f}" for each in costs(name))))
    titles = "", "latency, ms", "samples/s", "memory, GB", "GFLOP", "parameters, M"
    print(hardware(), "", header(*titles), *rows, sep="\n")
