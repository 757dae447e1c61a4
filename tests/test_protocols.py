"""A representation and a head of a user's own get the same treatment as ours."""

import re
from pathlib import Path

import ase.io
import numpy as np
import pytest
import schnetpack as spk
from ase.build import bulk
from ase.calculators.calculator import PropertyNotImplementedError
from conftest import FORCEFIELD
from models import rattled, relabelled
from schnetpack.transform import Transform
from torch import nn

from schnetpack_savenet import Needs, Quantity, SaVeNetCalculator
from schnetpack_savenet.cli import main


class Composition(nn.Module):
    """This sees the elements and the charge, and no geometry."""

    needs = Needs(why_no_derivatives="it has no geometry")

    def __init__(self, n_atom_basis, electronic_embeddings=None, had_bonds=None, **unused):
        super().__init__()
        self.n_atom_basis = self.embedding_width = n_atom_basis
        self.embedding, self.had_bonds = nn.Embedding(100, n_atom_basis), had_bonds
        self.electronic_embeddings = nn.ModuleList(electronic_embeddings)

    def adapt(self, data):
        return {"had_bonds": data.has_bonds}

    def forward(self, inputs):
        s = self.embedding(inputs["_atomic_numbers"])
        for embedding in self.electronic_embeddings:
            s = s + embedding(s, inputs)
        return inputs | {"scalar_representation": s}


class PointCharges(Transform):
    """This gives a dipole from fixed charges on the atoms."""

    model_outputs = ("dipole_moment", "own_charges")
    quantities = (Quantity("dipole_moment", True, "vector", charges_key="own_charges"),)

    def __init__(self, n_in):
        super().__init__()
        self.linear = nn.Linear(n_in, 1)

    def settings_for(self, wanted):
        return {} if "dipole_moment" in wanted else None

    def forward(self, inputs):
        charges = self.linear(inputs["scalar_representation"])
        moments = charges * inputs["_positions"]
        dipoles = spk.nn.scatter_add(moments, inputs["_idx_m"], len(inputs["_n_atoms"]))
        return inputs | {"dipole_moment": dipoles, "own_charges": charges[:, 0]}


def train(runs, name, **labels):
    frames = [relabelled(rattled("H2O", n), energy=5.0 * (n % 2), **labels) for n in range(20)]
    for number, atoms in enumerate(frames):
        atoms.info["charge"] = number % 2
    ase.io.write(runs.folder / f"{name}.xyz", frames)
    energy = "{_target_:schnetpack_savenet.ScalarHead,n_in:32,output_key:energy}"
    run = runs.here(
        name,
        *FORCEFIELD,
        f"data.datapath={name}.xyz",
        "trainer.max_epochs=40",
        f"model.representation._target_={__name__}.Composition",
        f"model.output_modules=[{energy},{{_target_:{__name__}.PointCharges,n_in:32}}]",
    )
    return SaVeNetCalculator(run, trusted=[Composition, PointCharges]), frames


def test_what_they_declare_is_served(runs):
    calc, frames = train(runs, "declared", dipole=np.ones(3))
    assert calc.predictor.model.representation.had_bonds is False
    energies = [calc.get_potential_energy(atoms) for atoms in frames[:2]]
    assert energies == pytest.approx([0, 5], abs=1)
    assert calc.get_dipole_moment(frames[0]).shape == calc.get_charges(frames[0]).shape == (3,)
    with pytest.raises(PropertyNotImplementedError, match="it has no geometry"):
        calc.get_forces(frames[0])
    with pytest.raises(PropertyNotImplementedError, match="needs pbc=False"):
        calc.get_dipole_moment(bulk("O", "sc", 3.0))


def test_a_head_without_labels_is_left_out(runs):
    calc, _ = train(runs, "undeclared")
    assert len(calc.predictor.model.output_modules) == 1


def test_the_manuals_head_is_fitted_and_served_from_the_shell(runs, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/api.md").read_text()
    (tmp_path / "mine.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    frames = [relabelled(rattled("H2O", n), energy=-2000 + n / 100) for n in range(12)]
    ase.io.write(path := runs.folder / "manual.xyz", frames)
    heads = re.search(r"'(model.output_modules=.*)'", page)[1]
    run = runs.here("manual", *FORCEFIELD, f"data.datapath={path}", "trainer.max_steps=2", heads)
    main(["predict", str(run), str(path), "-o", str(tmp_path / "out.xyz"), "--trusted=mine.Linear"])
    assert ase.io.read(tmp_path / "out.xyz").get_potential_energy() == pytest.approx(-2000, abs=1)
