"""What every contestant in `peers.py` does. This file needs only torch and ASE."""

import functools
import itertools

import ase.io
import numpy as np
import torch

CUTOFF, ELEMENTS = 5.0, [1, 6, 7, 8, 9, 14]


def training_steps(model, predict, prepare, path, batch_size, forces, optimizer=None):
    """Forward, backward, clipping and optimiser, on batches that `prepare` made beforehand.

    `predict` gives a batch's energies and forces. The labels are zero, which takes the same time.
    """
    parameters = [each for each in model.train().parameters() if each.requires_grad]
    optimizer = optimizer or torch.optim.AdamW(parameters, lr=1e-5, fused=True)

    def step(batch):
        optimizer.zero_grad()
        loss = sum(each.abs().mean() for each in predict(batch)[: 1 + forces])
        loss.backward(inputs=parameters)
        torch.nn.utils.clip_grad_norm_(parameters, 5.0)
        optimizer.step()

    batches = itertools.batched(ase.io.read(path, ":"), batch_size)
    return [functools.partial(step, prepare(list(frames))) for frames in batches]


def md_steps(calculator, path):
    """Energy and forces through ASE, for atoms that have moved a little."""
    atoms, rng = ase.io.read(path), np.random.default_rng(0)
    atoms.calc = calculator

    def step():
        atoms.positions += rng.normal(0, 0.003, atoms.positions.shape)
        atoms.get_forces()
        atoms.get_potential_energy()

    return [step] * max(1, 500 // len(atoms))
