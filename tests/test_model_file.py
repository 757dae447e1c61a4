import dataclasses
import json
import pickle
import shutil
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import schnetpack as spk
import torch
from ase import Atoms
from ase.build import molecule
from models import describe, random_model, write_model
from numpy.testing import assert_allclose

from schnetpack_savenet import ModelFileError, SaVeNetCalculator, load_model
from schnetpack_savenet.inference.model_file import FORMAT_VERSION, KEY, ModelFile

FIXTURES = Path(__file__).parent / "fixtures"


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
