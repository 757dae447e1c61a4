"""Weights, splits and atom references, from the files to the trained model."""

import json
import logging

import ase.io
import numpy as np
import pytest
import schnetpack as spk
import torch
from ase import Atoms, units
from ase.build import molecule
from conftest import FORCEFIELD, SMILES
from models import emt_copper, rattled, relabelled
from schnetpack.transform import Transform

from schnetpack_savenet import CachedDataModule, FileData, SaVeNetCalculator, SmilesData, load_model
from schnetpack_savenet.cli import main

BRIEF = [*FORCEFIELD, "trainer.max_steps=2"]


def parts(module, folder, **options):
    """The labels of the training, validation and test sets, which number the frames."""
    paths = {"import_dir": str(folder), "launch_dir": str(folder), "split_file": None}
    data = CachedDataModule(module(**paths, **options))
    data.prepare_data()
    data.setup()
    [name] = data.database.load_properties
    sets = data.train_dataset, data.val_dataset, data.test_dataset
    return [{round(1000 * each[n][name].item()) for n in range(len(each))} for each in sets]


def numbered(numbers, **info):
    frames = [relabelled(rattled("H2O", n), energy=n / 1000) for n in numbers]
    for atoms in frames:
        atoms.info = dict(info)
    return frames


def test_twins_stay_on_one_side(tmp_path):
    ase.io.write(tmp_path / "a.xyz", numbered(range(30)))
    reordered = [relabelled(a[::-1], energy=n / 1000) for n, a in enumerate(numbered(range(30)))]
    ase.io.write(tmp_path / "b.traj", reordered)
    train, val, test = parts(
        FileData, tmp_path, datapath=["a.xyz", "b.traj"], num_val=9, num_test=1
    )
    assert (len(train), len(val), len(test)) == (25, 4, 1) and len(train | val | test) == 30


def test_overlap_with_the_test_file_leaves_the_training_set(tmp_path, caplog):
    ase.io.write(tmp_path / "a.xyz", numbered(range(30)))
    ase.io.write(tmp_path / "b.xyz", numbered(range(25, 35)))
    train, val, test = parts(FileData, tmp_path, datapath="a.xyz", test_datapath="b.xyz")
    assert train | val == set(range(25)) and test == set(range(25, 35))
    assert "5 structures also occur" in caplog.text


def test_a_split_field_is_obeyed_also_after_an_import(tmp_path):
    groups = {"test": range(5), "Train": range(5, 20), "valid": range(20, 24)}
    frames = [a for name, numbers in groups.items() for a in numbered(numbers, Split=name)]
    ase.io.write(tmp_path / "a.xyz", frames)
    main(["import", str(tmp_path / "a.xyz"), "-o", str(tmp_path / "a.db")])
    for name in ("a.xyz", "a.db"):
        expected = [set(groups[each]) for each in ("Train", "valid", "test")]
        assert parts(FileData, tmp_path, datapath=name) == expected
    assert len(parts(FileData, tmp_path, datapath="a.xyz", split_key="none")[0]) == 22


def test_a_table_with_repeats_empty_targets_and_a_split_column(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    rows = [f"{smiles},{n / 1000},train" for n, smiles in enumerate(SMILES[30:50])]
    rows += ["C(C)Br,0.1,train", "BrCC,0.101,test", "CBr,0.102,test", "CCl,,test", "CI,NA,train"]
    (tmp_path / "a.csv").write_text("\n".join(["smiles,y,split", *rows]))
    train, val, test = parts(SmilesData, tmp_path, datapath="a.csv")
    assert train | val == set(range(20)) and test == {101, 102} and len(val) == 2
    assert "left out 2 rows whose target is empty" in caplog.text


def test_a_split_file_whose_parts_overlap_is_refused(tmp_path):
    ase.io.write(tmp_path / "a.xyz", numbered(range(4)))
    np.savez(tmp_path / "own.npz", train_idx=[0, 1], val_idx=[2], test_idx=[1])
    source = FileData("a.xyz", str(tmp_path), launch_dir=str(tmp_path), split_file="own.npz")
    (data := CachedDataModule(source, launch_dir=tmp_path)).prepare_data()
    with pytest.raises(ValueError, match="1 structures in both"):
        data.setup()


def test_weights_decide_between_rival_labels(runs):
    """The mean absolute error is least at the weighted median."""
    frames = []
    for seed in range(30):
        frames.append(relabelled(rattled("H2", seed), energy=1.0 * (seed % 3 == 0)))
        frames[-1].info["config_weight"] = 10.0 if seed % 3 == 0 else 1.0
    ase.io.write(runs.folder / "weighted.xyz", frames)
    job = "data.datapath=weighted.xyz", "trainer.max_epochs=12", "trainer.limit_val_batches=0"
    results = load_model(runs.here("weighted", *FORCEFIELD, *job)).predict(frames)
    assert np.median([each["energy"] for each in results]) > 0.8


def test_failed_frames_do_not_ruin_a_run(runs):
    frames = [
        relabelled(a, "forces", energy=a.get_potential_energy() - 3.6e5) for a in emt_copper(70)
    ]
    ase.io.write(runs.folder / "held_out.xyz", frames[60:])
    failed = [relabelled(frames[60], "forces", energy=0.0)]
    failed += [relabelled(rattled(frames[0]), energy=-3.6e5, forces=np.full((8, 3), 1e4))]
    errors = []
    for name, extra in [("clean", []), ("with_failures", failed)]:
        ase.io.write(runs.folder / f"{name}.xyz", frames[:30] + extra + frames[30:60])
        files = f"data.datapath={name}.xyz", "data.test_datapath=held_out.xyz"
        run = runs.here(name, *FORCEFIELD, *files, "trainer.max_epochs=2")
        errors.append(json.loads((run / "metrics.json").read_text()))
    assert errors[0] == errors[1]


def energies(model, *names, **options):
    frames = [Atoms(name) if len(name) == 1 else molecule(name) for name in names]
    return [each["energy"] for each in load_model(model, **options).predict(frames, ["energy"])]


def test_isolated_atoms_at_exactly_zero(runs):
    frames = [relabelled(rattled("H2O", n), energy=-14.03) for n in range(20)]
    frames += [relabelled(Atoms(symbol), energy=0.0) for symbol in "HO"]
    ase.io.write(runs.folder / "binding.xyz", frames)
    run = runs.here("binding", *FORCEFIELD, "data.datapath=binding.xyz", "trainer.max_epochs=10")
    assert energies(run, "H", "O") == pytest.approx([0, 0], abs=1e-6)
    assert energies(run, "H2O") == pytest.approx([-14.03], abs=0.2)


def test_one_formula_fixes_no_other_energy_and_the_model_says_so(water_run, caplog, capsys):
    far = molecule("H2O")
    far.translate([9, 0, 0])
    model = load_model(water_run)
    model.predict([molecule("H2O"), molecule("H2O") + far])
    assert not caplog.records
    model.predict([molecule("H2O2"), Atoms("H")])
    [record] = caplog.records
    assert "H2O2 has an arbitrary zero" in record.message
    main(["info", str(water_run)])
    assert "only the composition of H2O" in capsys.readouterr().out


@pytest.fixture(scope="module")
def ethanols():
    frames = [rattled("CH3CH2OH", seed) for seed in range(12)]
    results = load_model("ethanol").predict(frames, ["energy", "forces"])
    return [relabelled(a, **result) for a, result in zip(frames, results, strict=True)]


@pytest.mark.parametrize("labels", [("energy", "forces"), ("forces",)])
def test_fine_tuning_on_the_same_zero_moves_no_energy(runs, ethanols, labels):
    name = f"same_{len(labels)}"
    ase.io.write(runs.folder / f"{name}.xyz", [relabelled(a, *labels) for a in ethanols])
    run = runs.here(
        name, *BRIEF, f"data.datapath={name}.xyz", "task.pretrained=ethanol", "globals.lr=0"
    )
    names = "H", "CH3OH", "CH3CH2OH"
    expected = energies("ethanol", *names, extrapolate=True)
    assert energies(run, *names) == pytest.approx(expected, abs=1e-3)


def test_fine_tuning_to_another_zero_refuses_the_elements_left_behind(
    runs, water_run, caplog, capsys
):
    run = runs.here(
        "xtb", *BRIEF, "data.datapath=water.xyz", "task.pretrained=ethanol", "globals.lr=0"
    )
    assert "has no C: the new model will refuse C" in caplog.text
    assert energies(run, "H2O") == pytest.approx(energies(water_run, "H2O"), abs=1)
    with pytest.raises(ValueError, match="it contains C"):
        energies(run, "CH3CH2OH")
    main(["info", str(run)])
    assert "fine-tuned from    ethanol" in capsys.readouterr().out


def test_a_new_element_cannot_hide_another_zero(runs):
    frames = [relabelled(rattled("NH3", n), energy=-120.4 + n / 100) for n in range(6)]
    ase.io.write(runs.folder / "ammonia.xyz", frames)
    run = runs.here("ammonia", *BRIEF, "data.datapath=ammonia.xyz", "task.pretrained=ethanol")
    description = load_model(run).description
    assert description.elements == [1, 7]
    assert description.zero_of_energy == {"formulas": ["H3N"], "isolated_atoms": []}


def test_fine_tuning_on_less_says_what_is_lost(runs, water_run, caplog):
    frames = [rattled("O2", seed) for seed in range(6)]
    frames = [Atoms(a.numbers, a.positions) for a in frames]
    results = load_model(water_run).predict(frames, ["energy", "forces"])
    labelled = [relabelled(a, **result) for a, result in zip(frames, results, strict=True)]
    ase.io.write(runs.folder / "oxygen.xyz", labelled)
    run = runs.here("less", *BRIEF, "data.datapath=oxygen.xyz", "task.pretrained=runs/water")
    assert "has no H: the model still accepts that" in caplog.text
    assert "the parent predicts dipole_moment, and this model will not" in caplog.text
    assert load_model(run).description.elements == [1, 8]


class OwnHead(Transform):
    def __init__(self, n_in):
        super().__init__()
        self.linear, self.model_outputs = torch.nn.Linear(n_in, 1), ["energy"]

    def forward(self, inputs):
        shares = self.linear(inputs["scalar_representation"])[:, 0]
        return inputs | {
            "energy": spk.nn.scatter_add(shares, inputs["_idx_m"], len(inputs["_n_atoms"]))
        }


def test_a_head_of_ones_own_is_fine_tuned_too(runs):
    ase.io.write(runs.folder / "own.xyz", numbered(range(12)))
    job = *BRIEF, "data.datapath=own.xyz"
    head = f"model.output_modules=[{{_target_:{__name__}.OwnHead,n_in:32}}]"
    parent = runs.here("own", *job, head)
    child = runs.here("own_again", *job, head, "task.pretrained=runs/own", "globals.lr=0")
    assert energies(child, "H2O", trusted=[OwnHead]) == energies(parent, "H2O", trusted=[OwnHead])


def test_a_dipole_in_atomic_units_is_converted_and_an_unknown_unit_refused(runs, water_run):
    frames = ase.io.read(runs.folder / "water.xyz", ":40")
    labels = [{"dipole_moment": a.get_dipole_moment()[None] / units.Bohr} for a in frames]
    job = *FORCEFIELD, "data=custom", "data.num_train=30", "data.num_val=5", "trainer.max_epochs=15"
    for name, unit in [("atomic", "a.u."), ("unknown", "arb")]:
        path = str(runs.folder / f"{name}.db")
        dataset = spk.data.ASEAtomsData.create(path, "Ang", {"dipole_moment": unit})
        dataset.add_systems(labels, [atoms.copy() for atoms in frames])
    calc = SaVeNetCalculator(runs.here("atomic", *job, "data.datapath=atomic.db"))
    assert calc.get_dipole_moment(frames[0]) == pytest.approx(
        frames[0].get_dipole_moment(), abs=0.05
    )
    with pytest.raises(ValueError, match="no known unit of a dipole"):
        runs.here("unknown", *job, "data.datapath=unknown.db")
