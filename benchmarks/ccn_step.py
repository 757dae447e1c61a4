"""Time CCN's training on QM9 with hydrogens: 16 channels, batches of 32, one thread.

A step is the batch from the cache, forward, backward and Adam. The literal version is the tests'.
"""

import argparse
import functools
import sys
from pathlib import Path

import hydra
import numpy as np
import torch
from common import configure, load_data
from race import Contestant, hardware, race

from schnetpack_savenet.inference.structures import cast_batch
from schnetpack_savenet.io.bonds import perceive

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import literal_ccn

JOB = ["experiment=qm9", "model/representation=ccn", "data.num_val=0", "data.num_test=0"]
JOB += ["data.num_train=2000", "data.transforms=[]", "model.input_modules=[]"]
SETTINGS = {"n_channels": 16, "n_atom_basis": 16, "activation": "leaky_relu"}
SETTINGS |= {"geometry": False, "pair_features": False}


class Literal(torch.nn.Module):
    def __init__(self, ccn):
        super().__init__()
        self.ccn = ccn

    def forward(self, inputs):
        sizes, parts = inputs["_n_atoms"].tolist(), []
        molecules = (inputs[key].split(sizes) for key in ("_atomic_numbers", "_positions"))
        for numbers, positions in zip(*molecules, strict=True):
            adjacency = np.zeros((len(numbers),) * 2)
            i, j = perceive(numbers.numpy(), positions.numpy(), 0 * numbers.numpy()).T
            adjacency[i, j] = adjacency[j, i] = 1
            parts.append(literal_ccn.represent(self.ccn, numbers, adjacency))
        return inputs | {"scalar_representation": torch.cat(parts)}


def make_jobs(order, n_levels, literal):
    torch.set_num_threads(1)
    settings = SETTINGS | {"order": order, "n_interactions": n_levels}
    config = configure(*JOB, *(f"model.representation.{k}={v}" for k, v in settings.items()))
    model = hydra.utils.instantiate(config.model)
    data = load_data(config, first=[model.representation.fields])
    model.initialize_transforms(data)
    if literal:
        model.representation = Literal(model.representation)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step(start):
        batch = data.train_dataset.__getitems__(range(start, start + (2 if literal else 32)))
        optimizer.zero_grad()
        (
            model(cast_batch(batch, torch.float32))["energy_U0"] - batch["energy_U0"]
        ).abs().mean().backward()
        optimizer.step()

    return [functools.partial(step, 32 * n) for n in range(3 if literal else 12 // order**2)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    print(f"{hardware()}\n\n| order | levels | molecules/s | literal |\n| --- | --- | --- | --- |")
    for size in [(1, 2), (2, 2), (2, 3)]:
        times = race({n: Contestant(Path(__file__), (*size, n == 2)) for n in (32, 2)}, rounds)
        rates = (n / result.seconds[0] for n, result in times.items())
        print("| {} | {} | {:.0f} | {:.1f} |".format(*size, *rates))
