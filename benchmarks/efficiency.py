"""The columns of the paper's Table 3 for any representation: QM9, batches of 64.

python benchmarks/efficiency.py savenet savenet_large painn ccn

Latency is one forward and backward pass. Memory is the peak of tensors for the 64 largest
molecules of the sample. FLOPs are those of a forward pass's matrix products, as torch counts them,
with SaVeNet in plain torch.
"""

import argparse
import functools
from pathlib import Path

import hydra
import numpy as np
import torch
from common import configure, load_data
from race import Contestant, hardware, peak_memory, race
from torch.utils.flop_counter import FlopCounterMode

from schnetpack_savenet import CCN, SaVeNet
from schnetpack_savenet.inference.structures import cast_batch

JOB = ["experiment=qm9", "data.num_train=10000", "data.num_val=0", "data.num_test=0"]


def prepare(name):
    config = configure(*JOB, f"model/representation={name}")
    model = hydra.utils.instantiate(config.model)
    net = model.representation
    return model, load_data(config, first=[net.fields] if isinstance(net, CCN) else [])


def both_passes(model, batch):
    model.zero_grad()
    model(cast_batch(batch, torch.float32))["energy_U0"].sum().backward()


def make_jobs(name):
    model, data = prepare(name)
    return [functools.partial(both_passes, model, batch) for batch in data.sample(4)]


def row(name, seconds):
    model, data = prepare(name)
    sizes = torch.cat([batch["_n_atoms"] for batch in data.train_dataset.scan([])])
    largest = data.train_dataset.__getitems__(np.argsort(sizes.numpy())[-64:].tolist())
    memory = peak_memory(functools.partial(both_passes, model, largest))
    if isinstance(model.representation, SaVeNet):
        model.representation.backend = "torch"
    with FlopCounterMode(display=False) as counter:
        for batch in data.sample(4):
            model(cast_batch(batch, torch.float32))
    flops, n_parameters = counter.get_total_flops() / 4, sum(p.numel() for p in model.parameters())
    return (
        f"| {name} | {1000 * seconds:.0f} | {64 / seconds:.0f} | {memory / 1e9:.2f} "
        f"| {flops / 1e9:.2f} | {n_parameters / 1e6:.2f} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("representations", nargs="+")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    contestants = {name: Contestant(Path(__file__), (name,)) for name in options.representations}
    rows = [row(name, *each.seconds) for name, each in race(contestants, options.rounds).items()]
    header = "| | latency, ms | samples/s | memory, GB | GFLOP | parameters, M |"
    print(hardware(), "", header, "| --- " * 6 + "|", *rows, sep="\n")
