"""SaVeNet and PaiNN as contestants. Their weights are untrained, which takes the same time."""

import tempfile
from pathlib import Path

import hydra
import schnetpack as spk
import torch
from common import configure
from omegaconf import OmegaConf
from tasks import CUTOFF, ELEMENTS, md_steps, training_steps

from schnetpack_savenet import Muon, NeighborList, SaVeNetCalculator
from schnetpack_savenet.inference.model_file import Description, ModelFile
from schnetpack_savenet.inference.structures import cast_batch


def model_config(representation, forces=True, n_layers=None):
    """With SchNetPack's own heads for PaiNN."""
    ours = representation != "painn"
    experiment = [["qm9_atomwise", "md17"], ["qm9", "forcefield"]][ours][forces]
    depth = [f"model.representation.n_interactions={n_layers}"] if n_layers else []
    job = [f"experiment={experiment}", f"model/representation={representation}", *depth]
    config = configure(*job).model
    if ours and forces:
        del config.output_modules[1]  # the dipole head
    if not ours:
        config.postprocessors = []
    return config


def calculator(representation, path, device="cpu", n_layers=None):
    """The head's weights are small, so that atoms fly freely."""
    config = model_config(representation, n_layers=n_layers)
    model = hydra.utils.instantiate(config)
    for parameter in model.output_modules[0].parameters():
        parameter.data *= 0.01
    if representation == "painn":
        torch.save(model, path)
        neighbors = spk.transform.MatScipyNeighborList(CUTOFF)
        return spk.interfaces.SpkCalculator(str(path), neighbors, energy_unit="eV", device=device)
    architecture, neutral = OmegaConf.to_container(config, resolve=True), {"total_charge": [0.0]}
    units = {"energy": "eV"}
    description = Description(architecture, CUTOFF, "Ang", units, ELEMENTS, neutral, False)
    ModelFile.of(description, model).write(path)
    return SaVeNetCalculator(path, device)


def make_jobs(path, batch_size, forces, representation, n_layers=None, muon=False):
    if not batch_size:
        with tempfile.TemporaryDirectory() as folder:
            return md_steps(calculator(representation, Path(folder, "m"), "cpu", n_layers), path)
    model = hydra.utils.instantiate(model_config(representation, forces, n_layers))
    prepare = spk.interfaces.AtomsConverter(NeighborList(CUTOFF), dtype=torch.float64)

    def predict(batch):
        outputs = model(cast_batch(batch, torch.float32))
        return (outputs["energy"], outputs["forces"]) if forces else (outputs["energy_U0"],)

    optimizer = Muon(model.named_parameters(), lr=1e-5) if muon else None
    return training_steps(model, predict, prepare, path, batch_size, forces, optimizer)
