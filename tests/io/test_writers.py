"""`savenet predict` hands the user's own fields back, and loses no work."""

import csv
import resource
import signal
import subprocess

import ase.db
import ase.io
import h5py
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import molecule
from ase.constraints import FixAtoms, FixBondLength
from conftest import executable
from models import relabelled, write_model

from schnetpack_savenet import read_structures
from schnetpack_savenet.cli import main

TEXT = {
    "id": "007",
    "hash": "12e345",
    "smiles": r"F/C=C\F",
    "ion": "C[O-]",
    "name": "2'-deoxy",
    "big": "123456789012345678901",
    "under": "1_000",
}


@pytest.fixture
def predict(tmp_path):
    model = write_model(tmp_path / "model")

    def run(source, name, *options, model=model):
        if not isinstance(source, str):
            ase.io.write(tmp_path / "in.traj", source)
        path = tmp_path / ("in.traj" if not isinstance(source, str) else source)
        main(["predict", str(model), str(path), "-o", str(tmp_path / name), *options])
        return tmp_path / name

    return run


def test_text_comes_out_as_it_went_in(predict, tmp_path):
    fields = " ".join(f"{key}={text}" for key, text in TEXT.items()) + ' run=1.10 tag=T none="" n=3'
    (tmp_path / "in.xyz").write_text(f"2\n{fields}\nH 0 0 0\nH 0 0 0.74\n")

    output = predict("in.xyz", "out.xyz")
    [atoms] = read_structures(output)
    assert TEXT.items() <= atoms.info.items() and " run=1.10 tag=T " in output.read_text()
    by_ase = ase.io.read(output)
    assert by_ase.get_potential_energy() == atoms.info["energy"]
    assert [by_ase.info[key] for key in ("none", "ion", "name")] == ["", "C[O-]", "2'-deoxy"]

    [row] = csv.DictReader(predict("in.xyz", "out.csv").open(encoding="utf-8-sig"))
    assert (TEXT | {"run": "1.10", "tag": "T", "none": "", "n": "3"}).items() <= row.items()
    assert TEXT.items() <= ase.db.connect(predict("in.xyz", "out.db")).get(1).data.items()
    with h5py.File(predict("in.xyz", "out.h5")) as file:
        assert {key: file["structures"][key].asstr()[0] for key in TEXT} == TEXT
        assert file["structures/n"].dtype == np.int64


def test_text_from_other_formats_survives_ases_reader(predict):
    atoms = molecule("H2")
    atoms.info = {"smiles": r"F/C=C\F", "quote": 'a "b" c', "empty": "", "table": {"a": [1, 2]}}
    output = predict(atoms, "out.xyz")
    for read in (ase.io.read(output), next(read_structures(output))):
        assert {key: read.info[key] for key in atoms.info} == atoms.info


def test_an_sdf_keeps_its_title_and_its_fields(predict, faults):
    [atoms] = read_structures(predict(str(faults / "titled.sdf"), "out.xyz"))
    kept = {"title": "ZINC000042", "name": "2'-deoxy", "empty": "", "Catalog ID": "007"}
    assert kept.items() <= atoms.info.items() and "energy" in atoms.info


def test_every_label_of_the_input_is_marked(predict, imported):
    atoms = relabelled(molecule("H2"), energy=-1.0, forces=np.ones((2, 3)), magmom=0.5)
    atoms.info = {"energy_unit": "Ha", "virial": np.eye(3)}
    output = predict(atoms, "out.xyz", "--properties", "homo")
    written = ase.io.read(output)
    assert written.calc is None and written.arrays["ref_forces"].sum() == 6
    assert {"ref_energy", "ref_magmom", "ref_virial", "homo"} <= written.info.keys()

    output = predict(atoms, "energy.xyz", "--properties", "energy")
    predicted = ase.io.read(output).get_potential_energy()
    assert imported(output, "--energy-key=energy")[0][0].data["energy"] == predicted
    assert imported(output, "--energy-key=ref_energy")[0][0].data["energy"] == pytest.approx(
        -27.2114
    )


def test_constraints_are_kept_or_counted_and_a_box_has_no_stress(predict, capsys):
    atoms = molecule("H2O", vacuum=4)
    atoms.constraints = [FixAtoms([0]), FixBondLength(0, 1)]
    written = ase.io.read(predict(atoms, "out.xyz"))
    assert [each.index.tolist() for each in written.constraints] == [[0]]
    assert "stress" not in written.calc.results
    report = capsys.readouterr().out
    assert "constraint FixBondLengths of 1 structures" in report and "FixAtoms" not in report
    predict(atoms, "out.csv")
    assert "constraint FixAtoms of 1" in capsys.readouterr().out


def test_an_hdf5_column_widens_to_hold_later_values(predict, monkeypatch):
    monkeypatch.setattr("schnetpack_savenet.inference.streaming._ATOMS_PER_CHUNK", 1)
    frames = [molecule("H2") for _ in range(3)]
    for atoms, label, size in zip(frames, [12, "007", 3], [2**60 + 1, 2, 3], strict=True):
        atoms.info = {"id": label, "size": size}
    frames[0].info["once"] = 5
    with h5py.File(predict(frames, "out.h5")) as file:
        assert file["structures/id"].asstr()[:].tolist() == ["12", "007", "3"]
        assert file["structures/size"][0] == 2**60 + 1
        np.testing.assert_equal(file["structures/once"][:], [5, np.nan, np.nan])


def test_the_charge_key_decides_what_the_model_is_told(predict):
    atoms = molecule("H2O")
    atoms.info = {"charge": 5, "q": 1}
    with pytest.raises(SystemExit, match="could not be predicted"):
        predict(atoms, "refused.xyz")
    for key, total in [("none", 0), ("q", 1)]:
        written = ase.io.read(predict(atoms, f"{key}.xyz", f"--charge-key={key}"))
        assert written.get_charges().sum() == pytest.approx(total, abs=1e-6)
        assert written.info["charge"] == 5 and "total_charge" not in written.info


@pytest.mark.parametrize("suffix", ["csv", "db", "h5"])
def test_a_full_disk_leaves_the_old_output_and_names_the_partial_one(tmp_path, suffix):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    atoms = molecule("CH3CH2OH")
    atoms.info["padding"] = "x" * 300
    ase.io.write(tmp_path / "in.xyz", [atoms] * 1000)
    (output := tmp_path / f"out.{suffix}").write_text("old")
    command = [executable("savenet"), "predict", "ethanol", "in.xyz", "-o", output.name]
    result = subprocess.run(
        [*command, "--overwrite"],
        cwd=tmp_path,
        preexec_fn=small_disk,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    assert f"out.partial.{suffix}" in result.stderr and output.read_text() == "old"


def test_the_inputs_units_hold_for_its_labels_after_a_prediction(predict, imported):
    atoms = Atoms("H2", molecule("H2").positions / units.Bohr, info={"units": "atomic"})
    atoms = relabelled(atoms, energy=-1.0, forces=np.ones((2, 3)))
    output = predict(atoms, "out.xyz")
    [row], _ = imported(output, "--energy-key=ref_energy", "--forces-key=ref_forces")
    assert row.data["energy"] == pytest.approx(-units.Hartree)
    assert row.data["forces"] == pytest.approx(np.full((2, 3), units.Hartree / units.Bohr))
    assert row.positions == pytest.approx(molecule("H2").positions)
    [row], _ = imported(output, "--energy-key=energy", "--forces-key=forces")
    assert row.data["forces"] == pytest.approx(ase.io.read(output).get_forces())


def test_no_field_of_the_user_is_lost_to_a_writer(predict, tmp_path):
    comment = "Properties=species:S:1:pos:R:3:site:S:1 max_force=0.123 bonds=single"
    (tmp_path / "in.xyz").write_text(f"2\n{comment}\nH 0 0 0 left\nH 0 0 0.74 007\n")
    assert ase.db.connect(predict("in.xyz", "out.db")).get(1).data["site"] == ["left", "007"]
    [row] = csv.DictReader(predict("in.xyz", "out.csv").open(encoding="utf-8-sig"))
    assert (row["ref_max_force"], row["bonds"]) == ("0.123", "single") and row["max_force"]
