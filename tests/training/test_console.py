"""`spktrain` and `savenet evaluate` say little, in the units that people use."""

import json
import re

import ase.io
import numpy as np
import pytest
from conftest import FORCEFIELD, TINY, Runs

from schnetpack_savenet import load_model
from schnetpack_savenet.cli import main


@pytest.fixture(scope="module")
def plain(copper_run):
    """This starts runs with the default output."""
    return Runs(copper_run.parents[1], [each for each in TINY if each.startswith("model.")])


def test_a_run_shows_its_plan_a_line_for_each_validation_and_the_result(plain, tmp_path, capsys):
    process = plain.start("shown", *FORCEFIELD, "data.datapath=copper.xyz", "trainer.max_epochs=3")
    output, run = process.communicate()[0], plain.folder / "runs/shown"
    assert process.returncode == 0, output
    output = output[output.index("_____") :]  # Importing SchNetPack comes before any code of ours.
    assert len(output.splitlines()) < 36 and "Warning" not in output and "INFO" not in output
    n_parameters = sum(each.numel() for each in load_model(run).model.parameters())
    assert f"SaVeNet with {n_parameters:,} parameters, for energy, forces, stress" in output
    line = r"% .* left, validation MAE: energy \S+ meV/atom, forces \S+ meV/Å, stress \S+ meV/Å³\n"
    assert len(re.findall(line, output)) == 3
    assert output.endswith("Next: savenet predict runs/shown new.xyz -o predicted.xyz\n")

    rows = re.findall(r"^  (energy|forces|stress) +(\S+) +(\S+)  (\S+)$", output, re.M)
    metrics = json.loads((run / "metrics.json").read_text())
    assert rows[0][3] == "meV/atom" and rows[2][1] == f"{1000 * metrics['forces']['mae']:.4g}"
    frames = [each for each in ase.io.read(plain.folder / "copper.xyz", ":") if len(each) > 1]
    ase.io.write(tmp_path / "test.xyz", [frames[n] for n in np.load(run / "split.npz")["test_idx"]])
    main(["evaluate", str(run), str(tmp_path / "test.xyz"), "-o", str(tmp_path)])
    again = re.findall(
        r"^  (energy|forces|stress) +(\S+) +(\S+)  (\S+)$", capsys.readouterr().out, re.M
    )
    assert [(row[0], row[3]) for row in again] == [(row[0], row[3]) for row in rows]
    assert [float(row[2]) for row in again] == pytest.approx([float(row[2]) for row in rows], 2e-3)


def test_a_missing_value_takes_one_line(plain):
    process = plain.start("unnamed", "experiment=property", "data.datapath=copper.xyz")
    output = process.communicate()[0]
    assert process.returncode == 1 and "Traceback" not in output
    assert output.endswith("globals.property has no value; give one, as in globals.property=...\n")
