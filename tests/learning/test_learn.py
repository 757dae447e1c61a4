"""`savenet learn` runs against EMT, with a calculator that writes down each call."""

import json
import textwrap
from concurrent.futures import ThreadPoolExecutor

import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from numpy.testing import assert_allclose

from schnetpack_savenet import SaVeNetCalculator, learn
from schnetpack_savenet.cli import main
from schnetpack_savenet.learning import exploration, known
from schnetpack_savenet.sampling import calculators, ledger

QUICK = [
    *("trainer.max_steps=60", "trainer.accelerator=cpu", "data.batch_size=2"),
    *("model.representation.n_atom_basis=32", "model.representation.n_interactions=2"),
]
MODULE = """
    import json, os
    from concurrent.futures import ThreadPoolExecutor
    from ase.calculators.emt import EMT

    class Counted(EMT):
        def calculate(self, atoms, *arguments):
            with open("calls", "a+") as file:
                file.seek(0)
                number = len(file.readlines())
                if os.environ.get("KILL_AT") == str(number):
                    raise KeyboardInterrupt
                print(json.dumps([atoms.positions.sum(), atoms.info]), file=file)
            if os.environ.get("FAIL_AT") in (str(number), "all"):
                raise RuntimeError("the SCF did not converge")
            super().calculate(atoms, *arguments)

    def make():
        return Counted()

    def pool():
        return ThreadPoolExecutor(2)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "counted_dft.py").write_text(textwrap.dedent(MODULE))
    crystal = bulk("Cu", cubic=True).repeat((2, 2, 1))
    ase.io.write(tmp_path / "start.xyz", crystal[1:])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(exploration, "_STEPS", (400, 400))
    return tmp_path


def calls(folder):
    return [json.loads(line) for line in (folder / "calls").read_text().splitlines()]


def command(*more):
    settings = [f"--set={each}" for each in QUICK]
    job = "learn", "start.xyz", "--calculator=counted_dft:make", "--temperature=600"
    main([*job, *settings, *more])


def test_a_killed_loop_goes_on_and_never_pays_twice(folder, monkeypatch, capsys):
    monkeypatch.setenv("FAIL_AT", "3")
    monkeypatch.setenv("KILL_AT", "11")
    with pytest.raises(KeyboardInterrupt):
        command("--max-labels=14", "--tolerance=0", "--pressure=0")
    assert len(list(folder.glob("learned/round-*/labels/*.xyz"))) == 10
    monkeypatch.delenv("KILL_AT")
    capsys.readouterr()
    command("--max-labels=14", "--tolerance=0", "--pressure=0")
    paid = [total for total, _ in calls(folder)]
    assert len(paid) == len(set(paid)) == 14
    first, second, last = capsys.readouterr().out.splitlines()
    assert "1 of the 8 new ones failed" in first and "14 labels are spent" in last
    assert "not converge" in (folder / "learned/round-01/labels/0003.failed").read_text()

    # The error is that of the model which chose the frames, before it trained on them.
    fresh = ase.io.read(folder / "learned/round-02/labels.xyz", ":")
    chooser = SaVeNetCalculator(folder / "learned/round-01/run")
    misses = [chooser.get_forces(atoms) - EMT().get_forces(atoms) for atoms in fresh]
    assert f"new ones {1000 * np.sqrt(np.mean(np.square(misses))):.1f} meV/Å" in second
    assert np.ptp([atoms.get_volume() for atoms in fresh]) > 0.1  # under the barostat
    assert_allclose(fresh[0].get_stress(), EMT().get_stress(fresh[0]), atol=1e-6)

    assert (folder / "learned/learning.png").exists()
    assert SaVeNetCalculator("learned").predictor.description.record["n_train"] == 13
    assert len(known.training_set("learned")) == 13
    command("--max-labels=99", "--tolerance=5000", "--pressure=0")
    assert "under 5000 meV/Å" in capsys.readouterr().out and len(calls(folder)) == 14
    ase.io.write("start.xyz", bulk("Cu", cubic=True))
    with pytest.raises(SystemExit, match="begun with other starting structures"):
        command()


def test_a_round_in_which_all_fail_stops_and_can_be_mended(folder, monkeypatch):
    monkeypatch.setenv("FAIL_AT", "all")
    with pytest.raises(SystemExit, match=r"all 3 labels .* failed.*did not converge"):
        command("--max-labels=3", "--executor=counted_dft:pool")
    monkeypatch.delenv("FAIL_AT")
    command("--max-labels=3", "--executor=counted_dft:pool")
    assert len(ase.io.read("learned/round-01/labels.xyz", ":")) == 3


def test_it_takes_labels_and_a_model_that_the_user_has(folder, copper_run):
    start = ase.io.read("start.xyz")
    start.constraints = FixAtoms([0, 1])
    ase.io.write("start.xyz", start)
    own = {"labels": [copper_run.parents[1] / "copper.xyz"], "model": copper_run}
    with ThreadPoolExecutor(2) as pool:
        [only] = learn(
            "start.xyz", "counted_dft:make", 600, max_labels=4, executor=pool, settings=QUICK, **own
        )
    assert only.n_paid == 4 and 0 < only.error < 0.5
    for atoms in ase.io.read("learned/round-01/labels.xyz", ":"):
        assert_allclose(atoms.positions[:2], start.positions[:2], atol=1e-7)
        assert_allclose(
            atoms.get_forces(apply_constraint=False), EMT().get_forces(atoms), atol=1e-5
        )
    n_own = len(ase.io.read(own["labels"][0], ":"))
    assert SaVeNetCalculator("learned").predictor.description.record["n_train"] == n_own + 4


def test_charge_and_spin_reach_the_calculator_and_the_labels(folder):
    ion = molecule("H2O")
    ion.info |= {"total_charge": 1.0, "spin_multiplicity": 4}
    labelled = ledger.compute(calculators.Labeller("counted_dft:make", str(folder)), ion)
    [[_, info]] = calls(folder)
    assert (info["charge"], info["spin"]) == (1, 4) and labelled.info == ion.info


@pytest.mark.parametrize(
    ("more", "cause"),
    [(["--calculator=nowhere:make"], "cannot find 'nowhere:make'"), (["-o", "."], "other files")],
)
def test_mistakes_cost_no_label(folder, more, cause):
    with pytest.raises(SystemExit, match=cause):
        command(*more)
    assert not (folder / "calls").exists()
