"""Training on a user's files."""

import json

import ase.db
import ase.io
import numpy as np
import pytest
import schnetpack as spk
import torch
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.emt import EMT
from conftest import FORCEFIELD
from models import rattled, relabelled
from numpy.testing import assert_allclose

from schnetpack_savenet import SaVeNetCalculator, load_model

ONE_EPOCH = [*FORCEFIELD, "trainer.max_epochs=1"]


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def errors(run, frames):
    """The calculator's mean absolute errors, on the frames that have each label."""
    calc, found = SaVeNetCalculator(run), {}
    for atoms in frames:
        for name in atoms.calc.results.keys() & {"energy", "forces", "stress", "dipole"}:
            error = calc.get_property(name, atoms) - atoms.calc.results[name]
            if name == "stress":
                error = ase.stress.voigt_6_to_full_3x3_stress(error)
            found.setdefault(name.replace("dipole", "dipole_moment"), []).extend(np.ravel(error))
    return {name: np.abs(values).mean() for name, values in found.items()}


def assert_metrics_are_the_calculators(run, frames):
    reported = {name: each["mae"] for name, each in metrics(run).items()}
    assert reported == pytest.approx(errors(run, frames), rel=1e-3)


def held_out(run, path):
    frames = ase.io.read(path, ":")
    return [frames[index] for index in np.load(run / "split.npz")["test_idx"]]


def test_energy_forces_and_dipole_in_one_model(runs, water_run):
    assert_metrics_are_the_calculators(water_run, held_out(water_run, runs.folder / "water.xyz"))
    found = metrics(water_run)
    assert found["forces"]["mae"] < 0.05  # of about 2 eV/Å
    assert found["dipole_moment"]["mae"] < 0.005
    assert [each["unit"] for each in found.values()] == ["eV", "eV/Ang", "e Ang"]
    wanted = {"energy", "free_energy", "energies", "forces", "dipole", "charges", "hessian"}
    assert wanted <= set(SaVeNetCalculator(water_run).implemented_properties)


def test_stress(runs, copper_run):
    assert_metrics_are_the_calculators(copper_run, held_out(copper_run, runs.folder / "copper.xyz"))
    assert metrics(copper_run)["stress"]["mae"] < 0.006  # of about 0.03 eV/Å³
    assert "dipole" not in SaVeNetCalculator(copper_run).implemented_properties


def test_missing_labels_mixed_structures_and_a_test_file(runs, copper_run, water_run):
    copper, water = (
        ase.io.read(runs.folder / f"{name}.xyz", ":30") for name in ("copper", "water")
    )
    frames = [relabelled(atoms, "forces") for atoms in copper[:10]]
    frames += [relabelled(atoms, "energy", "stress") for atoms in copper[10:20]]
    frames += [*copper[20:], *water, relabelled(water[0])]
    for atoms in frames[::2]:  # left-handed
        atoms.set_cell(atoms.cell[[1, 0, 2]])
    ase.io.write(runs.folder / "first.xyz", frames[::3])
    ase.io.write(runs.folder / "second.traj", frames[1::3])
    ase.io.write(runs.folder / "test.xyz", frames[2::3])
    files = "data.datapath=[first.xyz,second.traj]", "data.test_datapath=test.xyz"
    run = runs.here("mixed", *ONE_EPOCH, *files, "data.batch_size=2")
    assert metrics(run).keys() == {"energy", "forces", "stress", "dipole_moment"}
    assert_metrics_are_the_calculators(run, ase.io.read(runs.folder / "test.xyz", ":"))
    split = np.load(run / "split.npz")
    assert max(*split["train_idx"], *split["val_idx"]) < min(split["test_idx"])


@pytest.mark.parametrize(
    ("label", "absent"), [("forces", "dipole"), ("dipole", "energy"), ("energy", "charges")]
)
def test_any_one_label_is_enough(runs, water_run, label, absent):
    path = runs.folder / f"only_{label}.xyz"
    ase.io.write(
        path, [relabelled(a, label) for a in ase.io.read(runs.folder / "water.xyz", ":40")]
    )
    run = runs.here(path.stem, *ONE_EPOCH, f"data.datapath={path.name}")
    assert_metrics_are_the_calculators(run, held_out(run, path))
    assert absent not in SaVeNetCalculator(run).implemented_properties


def test_isolated_atoms_get_their_energies_exactly_and_smoothly(runs, water_run):
    lone = [Atoms("H", info={"REF_energy": -10.7}), Atoms("O", info={"REF_energy": -102.6})]
    ase.io.write(runs.folder / "lone.xyz", lone)
    run = runs.here("lone", *ONE_EPOCH, "data.datapath=[water.xyz,lone.xyz]")
    model = load_model(run, dtype="float64")
    pairs = [Atoms("OH", [[0, 0, 0], [r, 0, 0]]) for r in (6, 5 - 1e-6, 3 - 1e-5, 3, 3 + 1e-5)]
    far, near, before, at, after = model.predict(pairs)
    assert far["energies"].tolist() == [-102.6, -10.7]
    assert near["energy"] == pytest.approx(far["energy"], abs=1e-9)
    assert at["forces"][1, 0] == pytest.approx((before["energy"] - after["energy"]) / 2e-5)


def test_a_changed_file_is_never_served_from_an_old_import(runs, water_run):
    frames, path = ase.io.read(runs.folder / "water.xyz", ":20"), runs.folder / "changing.xyz"
    energies = []
    for name, shift in [("before", 0), ("after", -1e6)]:
        shifted = [relabelled(a, "forces", energy=a.get_potential_energy() + shift) for a in frames]
        ase.io.write(path, shifted)
        run = runs.here(name, *ONE_EPOCH, "data.datapath=changing.xyz")
        energies.append([each["energy"] - shift for each in load_model(run).predict(frames)])
    assert_allclose(*energies, rtol=0, atol=1e-5)
    with pytest.raises(ValueError, match="has changed since the split"):
        runs.here("before", *ONE_EPOCH, "data.datapath=changing.xyz")


def test_files_that_cannot_train_say_why(runs, water_run):
    ase.io.write(runs.folder / "bare.xyz", [Atoms("H2", [[0, 0, 0], [1, 0, 0]], info={"U": 1})])
    with pytest.raises(ValueError, match=r"(?s)no energy, force, .* present are: U"):
        runs.here("bare", *ONE_EPOCH, "data.datapath=bare.xyz")
    with pytest.raises(ValueError, match=r"1 structures .* too few"):
        runs.here("bare", *ONE_EPOCH, "data.datapath=bare.xyz", "data.energy_key=U")
    with pytest.raises(Exception, match=r"holds a file that data\.datapath holds too"):
        runs.here("leak", *ONE_EPOCH, "data.datapath=water.xyz", "data.test_datapath=water.xyz")


def test_fine_tuning_to_a_new_element_and_a_new_zero_of_energy(runs, copper_run):
    frames = [rattled(bulk("Cu", a=3.6, cubic=True).repeat((2, 1, 1)), seed) for seed in range(30)]
    for number, atoms in enumerate(frames):
        atoms.symbols[: number % 2] = "Ni"
        atoms.calc = EMT()
        zero = -5000.0 * len(atoms) + 700.0 * (number % 2)
        frames[number] = relabelled(
            atoms, energy=atoms.get_potential_energy() + zero, forces=atoms.get_forces()
        )
    ase.io.write(runs.folder / "alloy.xyz", frames)
    overrides = [*FORCEFIELD, "data.datapath=alloy.xyz", "trainer.max_epochs=2", "globals.lr=0.002"]
    scratch = runs.here("scratch", *overrides)
    start = ["task.pretrained=runs/copper", "model.representation.n_atom_basis=16"]
    tuned = runs.here("tuned", *overrides, *start)
    assert errors(tuned, frames)["forces"] < 0.5 * errors(scratch, frames)["forces"]
    assert errors(tuned, frames)["energy"] < 0.2
    assert load_model(tuned).model.representation.n_atom_basis == 32
    with pytest.raises(ValueError, match=r"globals\.cutoff=5"):
        runs.here("wrong_cutoff", *overrides, *start, "globals.cutoff=4.0")


@pytest.mark.parametrize(("experiment", "file"), [("md17", "ethanol"), ("rmd17", "rmd17_ethanol")])
def test_stock_force_experiments(runs, water_run, experiment, file):
    """On a database in their layout, which exists, so that nothing is downloaded."""
    frames, kcal = ase.io.read(runs.folder / "water.xyz", ":40"), units.kcal / units.mol
    path, unit = runs.folder / f"data/{file}.db", {"energy": "kcal/mol", "forces": "kcal/mol/Ang"}
    dataset = spk.data.ASEAtomsData.create(str(path), "Ang", unit)
    dataset.update_metadata(molecule="ethanol")
    labels = [
        {"energy": np.array([a.get_potential_energy()]) / kcal, "forces": a.get_forces() / kcal}
        for a in frames
    ]
    dataset.add_systems(labels, [atoms.copy() for atoms in frames])
    overrides = [
        f"experiment={experiment}",
        "model/representation=savenet",
        "data.molecule=ethanol",
    ]
    run = runs.here(
        experiment, *overrides, "data.num_train=30", "data.num_val=5", "trainer.max_epochs=1"
    )

    tested = [relabelled(a, "energy", "forces") for a in held_out(run, runs.folder / "water.xyz")]
    reported = {name: each["mae"] * kcal for name, each in metrics(run).items()}
    assert reported == pytest.approx(errors(run, tested), rel=1e-4)
    [result] = load_model(run).predict(frames[:1])
    assert result["energies"].sum() == pytest.approx(result["energy"], abs=1e-5)


def test_force_training_never_touches_the_plain_path(runs, copper_run, monkeypatch):
    monkeypatch.delattr("schnetpack_savenet.compiler.Pairs.expand")
    run = runs.here("fused", *ONE_EPOCH, "data.datapath=copper.xyz")
    assert torch.load(run / "checkpoints/last.ckpt")["global_step"] > 0
