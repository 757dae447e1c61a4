"""`savenet predict`, `evaluate` and `info`, and `spkpredict`."""

import csv
import json
import subprocess
import sys

import ase.db
import ase.io
import h5py
import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from conftest import executable
from models import rattled
from numpy.testing import assert_allclose

from schnetpack_savenet import SaVeNetCalculator, load_model
from schnetpack_savenet.cli import main
from schnetpack_savenet.evaluation.errors import SampledErrors
from schnetpack_savenet.inference import streaming


def savenet(*arguments):
    main(list(map(str, arguments)))


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Water with labels and notes. The third has an element that the model has not seen."""
    monkeypatch.setattr(streaming, "_ATOMS_PER_CHUNK", 5)
    frames = [rattled("H2O", n) for n in range(2)] + [molecule("NH3"), rattled("H2O2")]
    for number, atoms in enumerate(frames):
        atoms.info = {"note": "=1+1", "ref_energy": 7.0, "config_type": "ab"[number % 2]}
        atoms.arrays["mine"] = np.arange(len(atoms)) + 0.5
        atoms.calc = SinglePointCalculator(atoms, energy=-number, forces=atoms.positions)
    frames[3].info["late"] = 3
    ase.io.write(tmp_path / "in.xyz", frames)
    return tmp_path / "in.xyz"


def predict(run, source, name):
    output = source.with_name(name)
    with pytest.raises(SystemExit, match="1 of 4 structures could not be predicted"):
        savenet("predict", run, source, "-o", output)
    frames = ase.io.read(source, ":")
    return output, frames, load_model(run).predict([frames[n] for n in (0, 1, 3)])


@pytest.mark.parametrize("name", ["out.xyz", "out.db"])
def test_predictions_take_ases_names_and_the_input_keeps_its_fields(
    water_run, source, name, capsys
):
    output, frames, expected = predict(water_run, source, name)
    printed = capsys.readouterr()
    assert "in.xyz, frame 3: it contains N" in printed.err and "forces (eV/Å)" in printed.out
    written = ase.io.read(output, ":")
    fields = [a.info | a.arrays for a in written]
    if name.endswith("db"):
        fields = [row.data for row in ase.db.connect(output).select()]
    for number, (atoms, own) in enumerate(zip(frames, fields, strict=True)):
        assert (own["ref_ref_energy"], own["ref_energy"], own["note"]) == (-number, 7, "=1+1")
        assert_allclose(own["ref_forces"], atoms.positions, atol=1e-7)
        assert_allclose(own["mine"], atoms.arrays["mine"])
    assert "contains N" in fields[2]["prediction_error"]
    for atoms, result in zip((written[n] for n in (0, 1, 3)), expected, strict=True):
        assert atoms.get_potential_energy() == pytest.approx(result["energy"], abs=1e-5)
        assert_allclose(atoms.get_forces(), result["forces"], atol=1e-4)
        assert_allclose(atoms.get_dipole_moment(), result["dipole"], atol=1e-5)


def test_csv_keeps_text_as_text(water_run, source):
    output, _, expected = predict(water_run, source, "out.csv")
    rows = list(csv.DictReader(output.open(encoding="utf-8-sig")))
    assert [row["formula"] for row in rows] == ["H2O", "H2O", "H3N", "H2O2"]
    assert {row["note"] for row in rows} == {"'=1+1"} and rows[1]["ref_ref_energy"] == "-1"
    assert float(rows[3]["energy"]) == pytest.approx(expected[2]["energy"], abs=1e-5)
    assert float(rows[0]["dipole_z"]) == pytest.approx(expected[0]["dipole"][2], abs=1e-5)
    assert rows[2]["energy"] == "" and json.loads(rows[3]["other_fields"]) == {"late": 3}


def test_hdf5_has_a_row_for_each_structure_and_atom(water_run, source):
    output, _, expected = predict(water_run, source, "out.h5")
    with h5py.File(output) as file:
        structures, atoms = file["structures"], file["atoms"]
        assert structures["n_atoms"][:].tolist() == [3, 3, 4, 4]
        energies = np.insert([each["energy"] for each in expected], 2, np.nan)
        assert_allclose(structures["energy"], energies, rtol=0, atol=1e-5)
        assert_allclose(atoms["forces"][10:], expected[2]["forces"], atol=1e-4)
        assert_allclose(structures["late"], [np.nan] * 3 + [3])
        assert atoms["forces"].attrs["unit"] == "eV/Ang" and structures["note"][0] == b"=1+1"


def test_nothing_is_overwritten_and_finished_work_survives_a_broken_file(water_run, source):
    before, output = source.read_text(), source.with_name("out.xyz")
    source.with_name("link.xyz").symlink_to(source)
    with pytest.raises(SystemExit, match="is an input"):
        savenet("predict", water_run, source, "-o", source.with_name("link.xyz"), "--overwrite")
    assert source.read_text() == before

    source.write_text("".join(before.splitlines(keepends=True)[:-2]))
    with pytest.raises(SystemExit, match="frame 4: it is cut short"):
        savenet("predict", water_run, source, "-o", output)
    assert len(ase.io.read(output, ":")) == 3
    with pytest.raises(SystemExit, match="exists already"):
        savenet("predict", water_run, source, "-o", output)
    source.write_text("nonsense")
    with pytest.raises(SystemExit, match="frame 1"):
        savenet("predict", water_run, source, "-o", output, "--overwrite")
    assert len(ase.io.read(output, ":")) == 3


def test_stress_and_every_format_of_an_import(copper_run, shared, tmp_path):
    ase.io.write(tmp_path / "in.traj", atoms := rattled(bulk("Cu", cubic=True)))
    savenet("predict", copper_run, tmp_path / "in.traj", "-o", tmp_path / "cu.xyz")
    stress = SaVeNetCalculator(copper_run).get_stress(atoms)
    assert_allclose(ase.io.read(tmp_path / "cu.xyz").get_stress(), stress, atol=1e-6)

    for path in (shared / "formats").iterdir():
        for suffix in ("xyz", "csv", "db", "h5") if path.suffix != ".npz" else ["xyz"]:
            with pytest.raises(SystemExit, match="could not be predicted"):  # none is copper
                savenet("predict", copper_run, path, "-o", tmp_path / f"{path.name}.{suffix}")
        assert "prediction_error" in ase.io.read(tmp_path / f"{path.name}.xyz").info


def test_evaluate_gives_the_errors_by_group(water_run, source, tmp_path, capsys):
    with pytest.raises(SystemExit, match="leave them out"):
        savenet("evaluate", water_run, source, "--energy-key=energy", "-o", tmp_path)
    report = json.loads((tmp_path / "errors.json").read_text())
    frames = [ase.io.read(source, n) for n in (0, 1, 3)]
    results = load_model(water_run).predict(frames)
    errors = [r["forces"] - a.get_forces() for r, a in zip(results, frames, strict=True)]
    oxygen = np.concatenate([e[a.numbers == 8] for e, a in zip(errors, frames, strict=True)])
    forces, energy = report["targets"]["forces"], report["targets"]["energy"]
    assert forces["rmse"] == pytest.approx(np.mean(np.concatenate(errors) ** 2) ** 0.5, rel=1e-4)
    assert forces["by_element"]["O"]["mae"] == pytest.approx(np.abs(oxygen).mean(), rel=1e-4)
    assert energy["by_config_type"]["a"]["mae"] == pytest.approx(abs(results[0]["energy"]))
    assert energy["worst"][0]["structure"].endswith("frame 4") and len(report["failures"]) == 1
    assert "forces / meV/Å" in capsys.readouterr().out and (tmp_path / "errors.png").exists()


def test_evaluate_converts_a_databases_units(qm9_run, tmp_path):
    path = qm9_run.parents[1] / "data/qm9.db"
    savenet("evaluate", qm9_run, path, "-o", tmp_path)
    rows = list(ase.db.connect(path).select())
    results = load_model(qm9_run).predict([row.toatoms() for row in rows], ["energy"])
    errors = [
        r["energy"] - row.data.energy_U0 * units.Hartree
        for r, row in zip(results, rows, strict=True)
    ]
    report = json.loads((tmp_path / "errors.json").read_text())["targets"]
    assert report["energy_U0"]["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)


def test_evaluate_tells_qm9s_energies_apart(workdir, tmp_path):
    savenet("evaluate", "qm9", workdir / "data/qm9.db", "-o", tmp_path)
    report = json.loads((tmp_path / "errors.json").read_text())["targets"]
    assert len(report) == 13
    assert max(report[name]["mae"] for name in ("energy_U0", "gibbs_free_energy", "gap")) < 0.2


def test_a_plot_takes_a_uniform_sample():
    errors = SampledErrors()
    for start in range(0, 100_000, 1000):
        errors.add(np.arange(start, start + 1000) + 2.0, np.arange(start, start + 1000))
    labels, predicted = errors.points()
    assert len(labels) == 10_000 and labels.mean() == pytest.approx(50_000, rel=0.02)
    assert set(predicted - labels) == {2} and errors.summary()["rmse"] == 2


def test_a_run_leaves_plots_and_info_reads_its_model_file_alone(qm9_run, tmp_path, capsys):
    assert all(
        (qm9_run / name).stat().st_size > 10_000 for name in ("errors.png", "learning_curve.png")
    )
    (tmp_path / "alone").write_bytes((qm9_run / "model.safetensors").read_bytes())
    savenet("info", tmp_path / "alone")
    mae, text = (
        json.loads((qm9_run / "metrics.json").read_text())["energy_U0"]["mae"],
        capsys.readouterr().out,
    )
    for part in ("energy (eV)", "H, C, N, O", "5 Å", "160 structures of qm9.db", f"MAE {mae:.4g}"):
        assert part in text


def test_help_imports_nothing_heavy():
    script = "import sys; from schnetpack_savenet.cli import main, predict;"
    script += "import argparse; predict.add_arguments(argparse.ArgumentParser());"
    script += "assert not {'torch', 'numpy', 'ase'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_spkpredict(water_run, tmp_path):
    ase.io.write(tmp_path / "in.db", frames := [rattled("H2O", n) for n in range(3)] + [Atoms("H")])
    command = [executable("spkpredict"), "trainer=savenet", "datapath=in.db", "batch_size=3"]
    command += [f"modeldir={water_run}", f"outputdir={tmp_path}"]
    subprocess.run(command, cwd=tmp_path, check=True)
    stored, results = torch.load(tmp_path / "predictions.pt"), load_model(water_run).predict(frames)
    assert_allclose(stored["energy"], [each["energy"] for each in results], rtol=0, atol=1e-5)
    assert_allclose(stored["forces"], np.concatenate([r["forces"] for r in results]), atol=1e-4)
