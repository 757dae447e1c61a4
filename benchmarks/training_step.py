"""Time whole training steps (forward, backward, clipping, optimiser) in float32.

python benchmarks/training_step.py                     QM9, batches of 64
python benchmarks/training_step.py --forces FILE.xyz   energies and forces, batches of 10
"""

import argparse
import functools
import itertools

import hydra
import torch
from common import configure, load_data, race, report

from schnetpack_savenet import Muon
from schnetpack_savenet.inference.structures import narrow

QM9 = ["experiment=qm9", "data.batch_size=64", "data.num_train=2000", "data.num_val=0"]
CONTESTANTS = {
    "SaVeNet-B": ([], False),
    "SaVeNet-B, Muon": ([], True),
    "SaVeNet-B, plain torch": (["model.representation.backend=torch"], False),
    "PaiNN 3 x 128": (["model/representation=painn"], False),
}


def make_steps(overrides, muon):
    config = configure(*overrides)
    data = load_data(config)
    if forces := config.run.experiment == "forcefield":
        del config.model.output_modules[1]  # the dipole head
    model = hydra.utils.instantiate(config.model)
    model.initialize_transforms(data)
    parameters = list(model.parameters())
    if muon:
        optimizer = Muon(model.named_parameters(), lr=1e-4)
    else:
        optimizer = torch.optim.AdamW(parameters, lr=1e-4, fused=True)

    def step(batch):
        optimizer.zero_grad()
        predicted = model(narrow(batch, torch.float32))
        names = ["energy", "forces"] if forces else ["energy_U0"]
        loss = sum((predicted[name] - batch[name]).abs().mean() for name in names)
        loss.backward(inputs=parameters)
        torch.nn.utils.clip_grad_norm_(parameters, 5.0)
        optimizer.step()

    return [functools.partial(step, b) for b in itertools.islice(data.train_dataloader(), 4)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forces", metavar="FILE")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.forces:
        job = ["experiment=forcefield", f"data.datapath='{options.forces}'", "data.batch_size=10"]
    else:
        job = [*QM9, "data.num_test=0"]
    job.append("model/representation=savenet")
    contestants = {name: ([*job, *own], muon) for name, (own, muon) in CONTESTANTS.items()}
    report(race(make_steps, contestants, options.rounds), 10 if options.forces else 64, "per s")
