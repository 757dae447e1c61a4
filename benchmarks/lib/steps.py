"""Every model takes these same steps of training and of dynamics."""

import functools
import itertools

import ase.io
import numpy as np
import torch

CUTOFF, ELEMENTS = 5.0, [1, 6, 7, 8, 9, 14]


def optimize(optimizer, parameters, outputs):
    """Run the backward pass, clipping and the optimiser. Labels of zero take the same time."""
    sum(each.abs().mean() for each in outputs).backward(inputs=parameters)
    torch.nn.utils.clip_grad_norm_(parameters, 5.0)
    optimizer.step()


def training_steps(model, predict, prepare, path, batch_size, forces, optimizer=None):
    """Return a function for each batch of the file `path`, which trains on that batch.

    `prepare` makes a batch from `Atoms`, before any timing. `predict` gives a batch's energies,
    and then its forces, which count only if `forces` is set. The optimiser is AdamW by default.
    """
    parameters = [each for each in model.train().parameters() if each.requires_grad]
    optimizer = optimizer or torch.optim.AdamW(parameters, lr=1e-5, fused=True)
    n_outputs = 2 if forces else 1

    def step(batch):
        optimizer.zero_grad()
        optimize(optimizer, parameters, predict(batch)[:n_outputs])

    batches = itertools.batched(ase.io.read(path, ":"), batch_size)
    return [functools.partial(step, prepare(list(frames))) for frames in batches]


def md_steps(calculator, path):
    """Return functions that each move the atoms a little, and ask ASE for energy and forces."""
    atoms, rng = ase.io.read(path), np.random.default_rng(0)
    atoms.calc = calculator

    def step():
        atoms.positions += rng.normal(0, 0.003, atoms.positions.shape)
        atoms.get_forces()
        atoms.get_potential_energy()

    return [step] * max(1, 500 // len(atoms))
