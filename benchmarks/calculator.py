"""Time energy and forces through ASE, as in MD: SaVeNet-B against SpkCalculator with PaiNN."""

import argparse
import functools
import tempfile
from pathlib import Path

import hydra
import numpy as np
import schnetpack as spk
import torch
from ase.build import bulk, molecule
from common import configure, race, report
from omegaconf import OmegaConf

from schnetpack_savenet import SaVeNetCalculator
from schnetpack_savenet.inference.model_file import Description, ModelFile


def three_ethanols():
    atoms = molecule("CH3CH2OH")
    atoms.cell = [1, 3.6, 1]
    return atoms.repeat((1, 3, 1))


SYSTEMS = {
    "27 atoms": three_ethanols,
    "1000 Si atoms": lambda: bulk("Si", cubic=True).repeat(5),
}


def calculator(representation, path, device="cpu"):
    """With untrained weights, which take the same time. They are small, so atoms fly freely."""
    experiment = "md17" if representation == "painn" else "forcefield"
    config = configure(f"experiment={experiment}", f"model/representation={representation}").model
    if representation != "painn":
        del config.output_modules[1]  # the dipole head
    model = hydra.utils.instantiate(config)
    for parameter in model.output_modules[0].parameters():
        parameter.data *= 0.01
    if representation == "painn":
        torch.save(model, path)
        neighbors = spk.transform.MatScipyNeighborList(5.0)
        return spk.interfaces.SpkCalculator(str(path), neighbors, energy_unit="eV", device=device)
    architecture = OmegaConf.to_container(config, resolve=True)
    elements, neutral = [1, 6, 8, 14], {"total_charge": [0.0]}
    description = Description(architecture, 5.0, "Ang", {"energy": "eV"}, elements, neutral, False)
    ModelFile.of(description, model).write(path)
    return SaVeNetCalculator(path, device)


def make_steps(representation, system):
    atoms, rng = SYSTEMS[system](), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        atoms.calc = calculator(representation, Path(folder, "model"))

    def step(size):
        atoms.positions += rng.normal(0, size, atoms.positions.shape)
        atoms.get_forces()
        atoms.get_potential_energy()

    return [functools.partial(step, 0.003)] * max(2, 1000 // len(atoms))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    for system in SYSTEMS:
        contestants = {"SaVeNet-B": ("savenet", system), "PaiNN 3 x 128": ("painn", system)}
        print(f"\n{system}")
        report(race(make_steps, contestants, rounds), 1, "steps/s")
