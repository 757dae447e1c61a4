"""SaVeNet and PaiNN are built here, with untrained weights, which take the same time."""

import tempfile
from pathlib import Path

import hydra
import schnetpack as spk
import torch
from omegaconf import OmegaConf

from schnetpack_savenet import Muon, NeighborList, SaVeNetCalculator
from schnetpack_savenet.inference.model_file import Description, ModelFile

from .experiments import configure, forward
from .steps import CUTOFF, ELEMENTS, md_steps, training_steps


def model_config(representation, forces=True, n_layers=None, more=()):
    """Return the config of a model for energies. PaiNN gets SchNetPack's own heads."""
    overrides = [f"model/representation={representation}", *more]
    if n_layers:
        overrides.append(f"model.representation.n_interactions={n_layers}")
    if representation == "painn":
        config = configure("experiment=md17" if forces else "experiment=qm9_atomwise", *overrides)
        config.model.postprocessors = []
    elif forces:
        config = configure("experiment=forcefield", *overrides)
        heads = config.model.output_modules
        del heads[[head._target_ for head in heads].index("schnetpack_savenet.DipoleHead")]
    else:
        config = configure("experiment=qm9", *overrides)
    return config.model


def save_force_field(representation, path, n_layers=None, more=()):
    """Write a force field whose head has small weights, so that atoms fly freely."""
    config = model_config(representation, n_layers=n_layers, more=more)
    model = hydra.utils.instantiate(config)
    for parameter in model.output_modules[0].parameters():
        parameter.data *= 0.01
    if representation == "painn":
        torch.save(model, path)
        return
    description = Description(
        architecture=OmegaConf.to_container(config, resolve=True),
        cutoff=CUTOFF,
        distance_unit="Ang",
        units={"energy": "eV"},
        elements=ELEMENTS,
        conditions={"total_charge": [0.0]},
        equilibrium_only=False,
    )
    ModelFile.of(description, model).write(path)


def save_default_force_field(path, is_periodic):
    """Write one with the settings that training would choose for such data."""
    degree = f"model.representation.max_degree={6 if is_periodic else 2}"
    save_force_field("savenet_moments", path, 2 if is_periodic else 3, [degree])


def calculator(representation, device="cpu", n_layers=None):
    """Return such a force field as an ASE calculator. PaiNN gets SchNetPack's own."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        save_force_field(representation, path, n_layers)
        if representation != "painn":
            return SaVeNetCalculator(path, device)
        neighbors = spk.transform.MatScipyNeighborList(CUTOFF)
        return spk.interfaces.SpkCalculator(str(path), neighbors, energy_unit="eV", device=device)


def make_jobs(path, batch_size, forces, name, n_layers=None, muon=False):
    """Return a contestant's steps of training, or of dynamics if there is no batch size."""
    if not batch_size:
        return md_steps(calculator(name, n_layers=n_layers), path)
    model = hydra.utils.instantiate(model_config(name, forces, n_layers))
    prepare = spk.interfaces.AtomsConverter(NeighborList(CUTOFF), dtype=torch.float64)

    def predict(batch):
        outputs = forward(model, batch)
        return (outputs["energy"], outputs["forces"]) if forces else (outputs["energy_U0"],)

    optimizer = Muon(model.named_parameters(), lr=1e-5) if muon else None
    return training_steps(model, predict, prepare, path, batch_size, forces, optimizer)
