"""TensorNet and MACE are built here, in the environment of `requirements/peers.txt`."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from .steps import CUTOFF, ELEMENTS, md_steps, training_steps


def tensornet(path, batch_size, forces):
    """The settings are TorchMD-Net's for rMD17. It finds its neighbours itself, in every step."""
    from ase.calculators.calculator import Calculator
    from torchmdnet.models.model import create_model

    settings = {"model": "tensornet", "embedding_dimension": 128, "num_layers": 2, "num_rbf": 32}
    settings |= {"rbf_type": "expnorm", "trainable_rbf": False, "activation": "silu", "max_z": 128}
    settings |= {"cutoff_lower": 0.0, "cutoff_upper": CUTOFF, "max_num_neighbors": 64}
    settings |= {"equivariance_invariance_group": "O(3)", "derivative": forces, "precision": 32}
    settings |= {"atom_filter": -1, "prior_model": None, "output_model": "Scalar"}
    model = create_model(settings | {"reduce_op": "add"})

    def prepare(frames):
        numbers = torch.tensor(np.concatenate([atoms.numbers for atoms in frames]))
        positions = torch.tensor(np.concatenate([atoms.positions for atoms in frames])).float()
        sizes = torch.tensor([len(atoms) for atoms in frames])
        box = torch.tensor(frames[0].cell.array).float() if frames[0].pbc.any() else None
        return numbers, positions, torch.repeat_interleave(sizes), box

    class Bare(Calculator):
        implemented_properties = ("energy", "forces")

        def calculate(self, atoms, *_):
            super().calculate(atoms)
            energy, forces = model(*prepare([atoms]))
            self.results = {"energy": energy.item(), "forces": forces.numpy(force=True)}

    if batch_size:
        return training_steps(model, lambda b: model(*b), prepare, path, batch_size, forces)
    model.eval().requires_grad_(False)
    return md_steps(Bare(), path)


def mace(path, batch_size, forces):
    """The settings are the defaults of `mace_run_train`, with 128x0e + 128x1o."""
    from mace import calculators, data, modules, tools  # before e3nn, which it prepares torch for

    irreps, block = modules.models.o3.Irreps, modules.RealAgnosticResidualInteractionBlock
    model = modules.ScaleShiftMACE(
        r_max=CUTOFF,
        num_bessel=8,
        num_polynomial_cutoff=5,
        max_ell=3,
        interaction_cls=block,
        interaction_cls_first=block,
        num_interactions=2,
        num_elements=len(ELEMENTS),
        hidden_irreps=irreps("128x0e + 128x1o"),
        MLP_irreps=irreps("16x0e"),
        atomic_energies=np.zeros(len(ELEMENTS)),
        avg_num_neighbors=20.0,
        atomic_numbers=ELEMENTS,
        correlation=3,
        gate=torch.nn.functional.silu,
        atomic_inter_scale=1.0,
        atomic_inter_shift=0.0,
    )
    if not batch_size:
        with tempfile.TemporaryDirectory() as folder:
            torch.save(model, file := str(Path(folder, "m")))
            return md_steps(calculators.MACECalculator(file, default_dtype="float32"), path)

    def prepare(frames):
        table, configs = tools.AtomicNumberTable(ELEMENTS), map(data.config_from_atoms, frames)
        graphs = [data.AtomicData.from_config(each, table, CUTOFF) for each in configs]
        return tools.torch_geometric.Batch.from_data_list(graphs)

    def predict(batch):
        outputs = model(batch.to_dict(), training=True, compute_force=forces)
        return outputs["energy"], outputs["forces"]

    return training_steps(model, predict, prepare, path, batch_size, forces)


def make_jobs(path, batch_size, forces, name):
    """Return a contestant's steps of training, or of dynamics if there is no batch size."""
    return {"tensornet": tensornet, "mace": mace}[name](path, batch_size, forces)
