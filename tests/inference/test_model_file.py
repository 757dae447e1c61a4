import dataclasses
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import schnetpack as spk
import torch
from ase import Atoms, units
from ase.build import molecule
from ase.optimize import BFGS
from models import describe, random_model, write_model
from numpy.testing import assert_allclose

from schnetpack_savenet import ModelFileError, ParticleModel, SaVeNetCalculator, load_model
from schnetpack_savenet.cli import main
from schnetpack_savenet.data import qm9
from schnetpack_savenet.inference.model_file import FORMAT_VERSION, KEY, READY, ModelFile

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_version_keeps_its_predictions(version):
    paths = sorted(FIXTURES.glob(f"format{version}-*.safetensors"))
    assert paths
    for path in paths:
        model = load_model(path, dtype="float64")
        for case in json.loads(path.with_suffix(".json").read_text()):
            [result] = model.predict([Atoms(**case["atoms"])])
            for name, expected in case["predictions"].items():
                assert_allclose(result[name], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    "name", ["model.safetensors", "best_model", "checkpoints/best.ckpt", "checkpoints/last.ckpt"]
)
def test_each_file_of_a_run_stands_alone(qm9_run, tmp_path, name):
    alone = shutil.copy(qm9_run / name, tmp_path / "renamed")
    got, best = (
        SaVeNetCalculator(p).get_potential_energy(molecule("CH4")) for p in (alone, qm9_run)
    )
    assert got == pytest.approx(-1101.5, abs=3)
    assert got == best or "last" in name


def test_schnetpacks_own_calculator_reads_best_model(qm9_run):
    theirs = spk.interfaces.SpkCalculator(
        str(qm9_run / "best_model"),
        spk.transform.ASENeighborList(5.0),
        energy_key="energy_U0",
        force_key=None,
        energy_unit="eV",
    )
    atoms = molecule("CH3OH")
    expected = SaVeNetCalculator(qm9_run).get_potential_energy(atoms)
    assert theirs.get_potential_energy(atoms) == pytest.approx(expected, abs=1e-3)  # its float32


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_no_code_in_a_file_is_run(tmp_path):
    mark = tmp_path / "mark"
    torch.save({KEY: LeavesAMark(mark)}, tmp_path / "archive.ckpt")
    (tmp_path / "pickle").write_bytes(pickle.dumps(LeavesAMark(mark)))
    config = {"_target_": "builtins.open", "file": str(mark), "mode": "w"}
    file = ModelFile(dataclasses.replace(describe(), architecture=config), {})
    file.write(tmp_path / "config.safetensors")
    file.write_pickle(tmp_path / "best_model")
    for name, message in [
        ("archive.ckpt", "could run code"),
        ("pickle", "not a model file"),
        ("config.safetensors", "names builtins.open"),
        ("best_model", "names builtins.open"),
    ]:
        with pytest.raises(ModelFileError, match=message):
            load_model(tmp_path / name)
    assert not mark.exists()


class OwnCutoff(spk.nn.CosineCutoff):
    pass


def test_a_class_of_ones_own_must_be_trusted(tmp_path):
    description = describe()
    model = random_model(description)
    description.architecture["representation"]["cutoff_fn"]["_target_"] = f"{__name__}.OwnCutoff"
    ModelFile.of(description, model).write(tmp_path / "own")
    with pytest.raises(ModelFileError, match="trusted="):
        load_model(tmp_path / "own")
    loaded = load_model(tmp_path / "own", trusted=[OwnCutoff])
    assert isinstance(loaded.model.representation.cutoff_fn, OwnCutoff)


@pytest.mark.parametrize("name", ["model.safetensors", "best_model"])
def test_damage_is_noticed(qm9_run, tmp_path, name):
    data = bytearray((qm9_run / name).read_bytes())
    flipped = data.copy()
    flipped[len(data) // 2 : len(data) // 2 + 256] = bytes(range(256))
    for contents in (data[: len(data) // 2], flipped, b""):
        (tmp_path / "file").write_bytes(contents)
        with pytest.raises(ModelFileError, match="damaged"):
            load_model(tmp_path / "file")


def test_newer_and_missing_files(tmp_path):
    path = write_model(tmp_path / "file")
    with safetensors.safe_open(path, "pt") as file:
        fields = json.loads(file.metadata()[KEY])
    safetensors.torch.save_file({}, path, {KEY: json.dumps(fields | {"format_version": 99})})
    with pytest.raises(ModelFileError, match=r"version 99.*upgrade"):
        load_model(path)
    with pytest.raises(FileNotFoundError, match=r"has no model\.safetensors"):
        load_model(tmp_path)


def test_the_file_holds_public_names_and_no_back_end(qm9_run):
    description = load_model(qm9_run).description
    representation = description.architecture["representation"]
    assert representation["_target_"] == "schnetpack_savenet.SaVeNet"
    assert representation["radial_basis"]["_target_"] == "schnetpack.nn.BesselRBF"
    assert "backend" not in representation
    assert (description.cutoff, description.units) == (5.0, {"energy_U0": "eV"})
    assert {1, 6, 7, 8} <= set(description.elements) <= {1, 6, 7, 8, 9}


def test_a_stored_particle_model_keeps_its_predictions():
    case = json.loads((FIXTURES / "particles-format2.json").read_text())
    model = ParticleModel(FIXTURES / "particles-format2.safetensors")
    for name, got in model(*map(np.array, case["inputs"])).items():
        assert_allclose(got, case["predictions"][name], atol=1e-5)


def test_ready_models_agree_with_known_values_and_yield_to_local_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "qm9").mkdir()  # without a model in it
    assert sum(path.stat().st_size for path in READY.iterdir()) < 15e6
    # QM9's own ethanol, which may have been in the training set.
    atoms, labels = next(e for e in qm9.molecules() if e[0].get_chemical_formula() == "C2H6O")
    [result] = load_model("qm9").predict([atoms], load_model("qm9").usual_properties)
    gibbs = labels["free_energy"][0] * units.Hartree
    assert result["gibbs_free_energy"] == pytest.approx(gibbs, abs=0.1)
    assert result["energy"] == pytest.approx(labels["energy_U0"][0] * units.Hartree, abs=0.1)
    assert result["homo"] == pytest.approx(labels["homo"][0] * units.Hartree, abs=0.3)
    assert result["dipole_moment"] == pytest.approx(
        labels["dipole_moment"][0] * units.Debye, abs=0.05
    )

    atoms = molecule("CH3CH2OH", calculator=SaVeNetCalculator("ethanol"))
    assert BFGS(atoms, logfile=None).run(fmax=0.01, steps=50)
    assert atoms.get_distance(1, 2) == pytest.approx(1.431, abs=0.02)  # C-O, as measured
    write_model(tmp_path / "ethanol")
    assert "homo" in load_model("ethanol").properties


@pytest.mark.parametrize("name", ["qm9", "ethanol"])
def test_a_ready_model_has_a_card_and_its_test_errors(name, capsys):
    main(["info", name])
    text = capsys.readouterr().out
    assert "MAE" in text and "spktrain" in text and "not recorded" not in text
