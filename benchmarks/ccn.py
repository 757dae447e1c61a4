"""Time CCN's training on QM9, beside the literal version of the tests.

The model has 16 channels, and sees the graph alone, with hydrogens. A step is the batch from the
cache, forward, backward and Adam, on one thread.
"""

import functools
import runpy

import numpy as np
import torch

from schnetpack_savenet.io.bonds import perceive

from .lib.experiments import configure, forward, model_and_data
from .lib.machine import hardware
from .lib.processes import ROOT
from .lib.race import Contestant, race
from .lib.tables import header, row

JOB = ["experiment=qm9", "model/representation=ccn", "data.num_val=0", "data.num_test=0"]
JOB += ["data.num_train=2000", "data.transforms=[]", "model.input_modules=[]"]
SETTINGS = {"n_channels": 16, "n_atom_basis": 16, "activation": "leaky_relu"}
SETTINGS |= {"geometry": False, "pair_features": False}
BATCH_SIZE, LITERAL_BATCH_SIZE = 32, 2


class Literal(torch.nn.Module):
    """This computes the features of a CCN atom by atom, as the poster's algorithm states them."""

    def __init__(self, ccn):
        super().__init__()
        self.ccn = ccn
        self.represent = runpy.run_path(ROOT / "tests/ccn/literal_ccn.py")["represent"]

    def forward(self, inputs):
        sizes, parts = inputs["_n_atoms"].tolist(), []
        molecules = (inputs[key].split(sizes) for key in ("_atomic_numbers", "_positions"))
        for numbers, positions in zip(*molecules, strict=True):
            adjacency = np.zeros((len(numbers), len(numbers)))
            i, j = perceive(numbers.numpy(), positions.numpy(), np.zeros(len(numbers), int)).T
            adjacency[i, j] = adjacency[j, i] = 1
            parts.append(self.represent(self.ccn, numbers, adjacency))
        return inputs | {"scalar_representation": torch.cat(parts)}


def make_jobs(order, n_levels, literal):
    torch.set_num_threads(1)
    settings = SETTINGS | {"order": order, "n_interactions": n_levels}
    config = configure(*JOB, *(f"model.representation.{k}={v}" for k, v in settings.items()))
    model, data = model_and_data(config)
    model.initialize_transforms(data)
    batch_size, n_batches = BATCH_SIZE, 12 // order**2
    if literal:
        model.representation = Literal(model.representation)
        batch_size, n_batches = LITERAL_BATCH_SIZE, 3
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step(start):
        batch = data.train_dataset.__getitems__(range(start, start + batch_size))
        optimizer.zero_grad()
        errors = forward(model, batch)["energy_U0"] - batch["energy_U0"]
        errors.abs().mean().backward()
        optimizer.step()

    return [functools.partial(step, BATCH_SIZE * n) for n in range(n_batches)]


def add_arguments(parser):
    parser.add_argument("--rounds", type=int, default=5)


def main(options):
    torch.set_num_threads(1)
    print(hardware(), header("order", "levels", "molecules/s", "literal"), sep="\n\n")
    for order, n_levels in [(1, 2), (2, 2), (2, 3)]:
        size = {"order": order, "n_levels": n_levels}
        contestants = {
            "CCN": Contestant(__name__, size | {"literal": False}),
            "literal": Contestant(__name__, size | {"literal": True}),
        }
        results = race(contestants, options.rounds)
        rate = BATCH_SIZE / results["CCN"].seconds[0]
        literal_rate = LITERAL_BATCH_SIZE / results["literal"].seconds[0]
        print(row(order, n_levels, f"{rate:,.0f}", f"{literal_rate:.1f}"))
