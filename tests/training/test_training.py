"""Whole runs of `spktrain`."""

import shutil
import time

import ase.db
import numpy as np
import pytest
import torch
from ase import units
from conftest import SMALL_QM9, TINY, configure, example
from hydra import compose, initialize_config_dir
from hydra.errors import MissingConfigException
from qm9_metrics import TARGETS, check_metrics, metrics
from schnetpack.datasets import QM9
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from schnetpack_savenet import SaVeNetCalculator, load_model

QM9_RUN = ["experiment=qm9", *SMALL_QM9]


def checkpoint(run, name="last"):
    return torch.load(run / f"checkpoints/{name}.ckpt", weights_only=True)


def test_the_main_job(qm9_run):
    check_metrics(qm9_run)
    assert metrics(qm9_run)["mae"] < 0.7  # a fit to the formulas alone leaves about 1 eV
    output = example("qm9_energies", qm9_run)
    assert f"{1000 * metrics(qm9_run)['mae']:.1f} meV" in output


@pytest.mark.parametrize("name", TARGETS)
def test_every_target_learns(runs, name):
    length = f"trainer.max_epochs={15 if name == QM9.mu else 4}"
    run = runs.here(name, *QM9_RUN, f"globals.property={name}", length, "globals.lr=0.01")
    labels = check_metrics(run, name)
    assert metrics(run, name)["mae"] < np.abs(labels - labels.mean()).mean()
    is_total_energy = name in (QM9.U0, QM9.U, QM9.H, QM9.G)
    assert ("forces" in SaVeNetCalculator(run).implemented_properties) == is_total_energy


@pytest.mark.parametrize(
    ("experiment", "representation", "name"),
    [
        ("qm9", "painn", QM9.U0),
        ("qm9", "schnet", QM9.mu),
        ("qm9", "savenet_paper", QM9.homo),
        ("qm9_atomwise", "savenet", QM9.U0),
        ("qm9_dipole", "savenet", QM9.mu),
    ],
)
def test_other_experiments_and_representations(runs, experiment, representation, name):
    overrides = f"experiment={experiment}", f"model/representation={representation}"
    run = runs.here(
        experiment + representation,
        *overrides,
        *SMALL_QM9,
        f"globals.property={name}",
        "trainer.max_epochs=1",
    )
    check_metrics(run, name)


@pytest.mark.parametrize(
    "recipe",
    [
        ["recipe=fast"],
        [
            "recipe=paper",
            "task.scheduler_args.patience=0",
            "task.scheduler_args.threshold=0.9",  # so that the rate falls after every epoch
        ],
    ],
)
def test_a_killed_run_resumes_to_the_same_weights(runs, recipe):
    name = recipe[0].replace("=", "-")
    overrides = [
        *QM9_RUN,
        *recipe,
        "trainer.max_epochs=12",
        "model.representation.vector_dropout=0.1",
    ]
    whole = runs.here(f"whole-{name}", *overrides)

    process = runs.start(f"killed-{name}", *overrides)
    killed = runs.folder / "runs" / f"killed-{name}"
    while not (killed / "checkpoints/last.ckpt").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.005)
    process.kill()
    process.communicate()
    assert checkpoint(killed)["epoch"] < 11

    # Moved, and with little typed: the rest comes from the run's own config.
    shutil.move(killed, killed.with_name(f"moved-{name}"))
    resumed = runs.here(f"moved-{name}", "experiment=qm9")
    weights = checkpoint(whole)["state_dict"]
    assert {key.split(".")[0] for key in weights} >= {"model", "averaged"}
    torch.testing.assert_close(checkpoint(resumed)["state_dict"], weights, rtol=0, atol=0)
    assert metrics(resumed) == metrics(whole)


def test_a_finished_run_can_be_extended_but_not_changed(runs):
    run = runs.here("extended", *QM9_RUN, "trainer.max_epochs=1")
    runs.here("extended", *QM9_RUN, "trainer.max_epochs=1")
    assert checkpoint(run)["global_step"] == 10
    runs.here("extended", *QM9_RUN, "trainer.max_epochs=3")
    assert checkpoint(run)["global_step"] == 30
    with pytest.raises(ValueError, match="another architecture"):
        runs.here("extended", *QM9_RUN, "trainer.max_epochs=4", "globals.cutoff=4.0")


@pytest.mark.parametrize(
    ("name", "overrides", "steps"),
    [
        ("sparse", ["trainer.max_epochs=3", "trainer.check_val_every_n_epoch=2"], 30),
        ("steps", ["trainer.max_steps=15"], 15),
        ("blind", ["trainer.max_epochs=2", "trainer.limit_val_batches=0"], 20),
    ],
)
def test_the_last_steps_count_without_a_regular_validation(runs, name, overrides, steps):
    run = runs.here(name, *QM9_RUN, *overrides)
    last = checkpoint(run)
    assert last["global_step"] == steps
    for key, value in load_model(run).model.state_dict().items():
        assert torch.equal(value.cpu(), last["state_dict"][f"averaged.{key}"])


def test_the_schedule_follows_a_time_limit(runs):
    each_step = "callbacks.lr_monitor.logging_interval=step", "+trainer.log_every_n_steps=1"
    run = runs.here("timed", *QM9_RUN, "trainer.max_time=00:00:00:04", *each_step)
    events = EventAccumulator(str(run / "tensorboard/default/version_0")).Reload()
    [name] = [each for each in events.Tags()["scalars"] if each.endswith("pg1")]
    rates = [each.value for each in events.Scalars(name)]
    rates = rates[1:]  # the first is logged before the schedule has moved
    assert max(rates) > 2e-3 and rates[-1] < 1e-3  # of a peak of 4e-3


def test_a_diverging_run_stops_and_keeps_its_files(runs):
    run = runs.here("diverging", *QM9_RUN, "trainer.max_epochs=1")
    files = [run / "model.safetensors", *(run / "checkpoints").iterdir()]
    before = [path.read_bytes() for path in files]
    with pytest.raises(FloatingPointError, match="NaN or infinite"):
        runs.here("diverging", *QM9_RUN, "trainer.max_epochs=3", "globals.lr=1e12")
    assert [path.read_bytes() for path in files] == before


def test_energy_differences_survive_a_large_shift(runs):
    shifted = ase.db.connect(shutil.copy(runs.folder / "data/qm9.db", runs.folder / "shifted.db"))
    with shifted:
        for row in list(shifted.select()):
            energy = row.data[QM9.U0] - 1e6 / units.Hartree * row.natoms
            shifted.update(row.id, data={QM9.U0: energy})
    overrides = [*QM9_RUN, "trainer.max_epochs=1", "globals.lr=1e-5"]
    plain = runs.here("plain", *overrides)
    moved = runs.here("shifted", *overrides, "data.datapath=shifted.db")  # a relative path
    assert metrics(moved)["mae"] == pytest.approx(metrics(plain)["mae"], abs=1e-5)


def test_mixed_precision_trains_and_is_tested_as_served(runs):
    overrides = "trainer.max_epochs=4", "trainer.precision=bf16-mixed", "globals.lr=0.01"
    run = runs.here("bfloat", *QM9_RUN, *overrides, "model.representation.backend=fused")
    labels = check_metrics(run)
    assert metrics(run)["mae"] < np.abs(labels - labels.mean()).mean()


@pytest.mark.parametrize(("size", "rate"), [("_small", 4e-3), ("", 2e-3), ("_large", 1e-3)])
def test_deeper_models_get_a_lower_learning_rate(size, rate):
    config = configure("experiment=qm9", f"model/representation=savenet{size}")
    assert config.task.optimizer_args.lr == rate


def test_mistakes_get_their_cause(runs):
    with pytest.raises(ValueError, match=r"no property 'U0'; it has .*energy_U0"):
        runs.here("typo", *QM9_RUN, "globals.property=U0")
    with pytest.raises(ValueError, match="short of the model's cutoff"):
        runs.here("short", *QM9_RUN, "model.representation.cutoff_fn.cutoff=6")


def test_own_configs_come_first_and_other_programs_see_none(tmp_path, monkeypatch):
    (tmp_path / "configs/recipe").mkdir(parents=True)
    (tmp_path / "configs/recipe/fast.yaml").write_text("# @package _global_\nglobals: {lr: 0.125}")
    monkeypatch.chdir(tmp_path)
    assert configure("experiment=qm9", *TINY).globals.lr == 0.125
    assert configure("experiment=qm9_atomwise").task._target_ == "schnetpack.AtomisticTask"
    with (
        initialize_config_dir(str(tmp_path), version_base=None),
        pytest.raises(MissingConfigException),
    ):
        compose("experiment/qm9")
