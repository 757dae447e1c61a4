"""Untrained models with random, non-zero weights, for tests of physics."""

from dataclasses import replace

import numpy as np
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

from schnetpack_savenet.data.neighbors import PairFinder
from schnetpack_savenet.inference import architecture, structures
from schnetpack_savenet.inference.model_file import Description, ModelFile

CUTOFF = 4.0
UNITS = {"energy": "eV", "dipole_moment": "Debye", "homo": "eV", "extent": "a0 a0"}


def describe(**representation):
    width = {"n_in": 8}
    config = {
        "_target_": "schnetpack.model.NeuralNetworkPotential",
        "input_modules": [{"_target_": "schnetpack.atomistic.PairwiseDistances"}],
        "representation": {
            "_target_": "schnetpack_savenet.SaVeNet",
            "n_atom_basis": 8,
            "n_interactions": 2,
            "radial_basis": {"_target_": "schnetpack.nn.BesselRBF", "n_rbf": 8, "cutoff": CUTOFF},
            "cutoff_fn": {"_target_": "schnetpack.nn.CosineCutoff", "cutoff": CUTOFF},
            **representation,
        },
        "output_modules": [
            {"_target_": "schnetpack_savenet.ScalarHead", "output_key": "energy", **width},
            {
                "_target_": "schnetpack_savenet.ScalarHead",
                "output_key": "homo",
                "extensive": False,
                **width,
            },
            {"_target_": "schnetpack_savenet.SpatialExtentHead", "output_key": "extent", **width},
            {"_target_": "schnetpack_savenet.DipoleHead", **width},
        ],
    }
    charges = {"total_charge": [0.0, 1.0]}
    return Description(config, CUTOFF, "Ang", UNITS, [1, 6, 7, 8, 29], charges, False)


def randomize(model, spread=0.1):
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += spread * torch.randn(parameter.shape, generator=generator)
    return model.eval()


def random_model(description):
    torch.manual_seed(2)
    model = randomize(architecture.build(description.architecture))
    model.output_modules[0].references.copy_(-13.6 * torch.arange(100.0) ** 2)
    model.output_modules[3].scale.fill_(4.803204)  # e Å in Debye
    return model


def write_model(path, elements=None, conditions=None, **representation):
    description = describe(**representation)
    description.elements[:] = elements or description.elements
    description.conditions.update(conditions or {})
    ModelFile.of(description, random_model(description)).write(path)
    return path


def write_with_a_tensor(path):
    description = describe()
    head = {"n_in": 8, "output_key": "tensor", "shape": [3, 3], "cutoff": CUTOFF}
    description.architecture["output_modules"].append(
        {"_target_": "schnetpack_savenet.PropertyHead", **head}
    )
    description = replace(description, units=UNITS | {"tensor": ""})
    ModelFile.of(description, random_model(description)).write(path)
    return path


def write_force_field(path, head="EnergyHead", **representation):
    """This has the other heads: one with isolated atoms, `PooledHead` and `ForceHead`."""
    description = describe(**representation)
    heads = description.architecture["output_modules"]
    heads[0] = {"_target_": f"schnetpack_savenet.{head}", "n_in": 8, "cutoff": CUTOFF}
    heads[1] = {"_target_": "schnetpack_savenet.PooledHead", "n_in": 8, "output_key": "homo"}
    heads.append({"_target_": "schnetpack_savenet.ForceHead", "stress": True})
    model = random_model(description)
    energy = model.output_modules[0]
    energy.isolated.copy_(energy.references + 2)
    energy.has_isolated[[1, 6, 8, 29]] = True
    if head == "ForceFieldHead":
        energy.most_crowded.fill_(30)
    ModelFile.of(description, model).write(path)
    return path


def write_default_force_field(path):
    """Random clusters reach its core and its crowding, and break its bonds."""
    return write_force_field(path, "ForceFieldHead", moments=True, max_degree=4)


def batch_of(frames, dtype=torch.float64, cutoff=CUTOFF):
    bare = [structures.Structure.of(atoms, "Ang", {"total_charge": 0}) for atoms in frames]
    batch = structures.join([each.with_pairs(PairFinder(cutoff)) for each in bare])
    return structures.cast_batch(batch, dtype)


def rattled(name, seed=0):
    atoms = molecule(name) if isinstance(name, str) else name.copy()
    atoms.positions += 0.05 * np.random.default_rng(seed).normal(size=(len(atoms), 3))
    return atoms


def cluster(seed, n_atoms):
    """Random atoms, at least 0.6 Å apart."""
    rng = np.random.default_rng(seed)
    sites = rng.permutation(np.indices((3, 3, 3)).reshape(3, -1).T)[:n_atoms]
    positions = 1.3 * sites + rng.uniform(-0.35, 0.35, (n_atoms, 3))
    return Atoms(rng.choice([1, 6, 7, 8], n_atoms), positions)


def uneven_copper(n_frames):
    """Cells of several sizes, labelled by EMT. Only every second one has a stress."""
    frames = [rattled(bulk("Cu").repeat((1 + n % 3, 1, 2)), n) for n in range(n_frames)]
    for number, atoms in enumerate(frames):
        names = ["energy", "forces", "stress"][: 2 + number % 2]
        labels = {name: EMT().get_property(name, atoms) for name in names}
        atoms.calc = SinglePointCalculator(atoms, **labels)
    return frames


def relabelled(atoms, *names, **replaced):
    results = {name: atoms.calc.results[name] for name in names} | replaced
    atoms = atoms.copy()
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


def with_emt(atoms):
    names = ["energy", "forces", "stress"] if atoms.pbc.all() else ["energy", "forces"]
    return relabelled(atoms, **{name: EMT().get_property(name, atoms) for name in names})


def emt_copper(n_frames, rattle=0.1):
    """Strained and rattled cells of eight atoms."""
    rng, frames = np.random.default_rng(0), []
    for _ in range(n_frames):
        atoms = bulk("Cu", a=3.6, cubic=True).repeat((2, 1, 1))
        strain = np.eye(3) * rng.uniform(0.95, 1.05) + rng.normal(0, 0.015, (3, 3))
        atoms.set_cell(atoms.cell @ strain, scale_atoms=True)
        atoms.rattle(rng.uniform(0, rattle), rng=rng)
        frames.append(with_emt(atoms))
    return frames
