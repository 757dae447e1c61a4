"""A run's folder says what was run, and repeating a command continues it or stops."""

import shutil
import signal
import tarfile
import time
from pathlib import Path

import pytest
import torch
from conftest import SMALL_QM9, Runs
from omegaconf import OmegaConf

from schnetpack_savenet import Task, load_model

JOB = ["experiment=qm9", *SMALL_QM9, "trainer.max_epochs=1"]


def model_of(run):
    return (run / "model.safetensors").read_bytes()


def last(run):
    return torch.load(run / "checkpoints/last.ckpt", weights_only=True)


def config_of(run):
    return OmegaConf.load(run / "config.yaml")


@pytest.fixture(scope="module")
def original(runs):
    return runs.here("original", *JOB, "globals.lr=0.003")


@pytest.fixture
def finished(original, request):
    name = "".join(filter(str.isalnum, request.node.name))
    return shutil.copytree(original, original.with_name(name))


def test_the_same_command_says_that_it_trained_nothing(runs, finished, caplog):
    before = model_of(finished)
    runs.here(finished.name, *JOB)
    assert model_of(finished) == before and "Nothing was trained" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("globals.lr=0.01", "globals.lr was 0.003, and is 0.01"),
        ("data.batch_size=8", "data.batch_size was 16, and is 8"),
        ("seed=1", "begun with seed=0"),
        ("experiment=qm9_all", "another experiment"),
        ("model/representation=savenet_smooth", "another architecture"),
    ],
)
def test_a_finished_run_is_not_repeated_with_other_settings(runs, finished, change, message):
    before = model_of(finished), config_of(finished)
    with pytest.raises((ValueError, SystemExit), match=message):
        runs.here(finished.name, *JOB, change)
    assert (model_of(finished), config_of(finished)) == before


def test_what_is_not_typed_comes_from_the_run_and_what_is_typed_takes_effect(runs, finished):
    changes = "trainer.max_steps=25", "task.optimizer_args.weight_decay=0.5"
    runs.here(finished.name, "experiment=qm9", *changes)
    config, state = config_of(finished), last(finished)
    assert (config.globals.lr, config.data.batch_size) == (0.003, 16)
    assert (config.trainer.max_epochs, config.trainer.max_steps) == (None, 25)
    assert state["global_step"] == 25
    assert state["optimizer_states"][0]["param_groups"][0]["weight_decay"] == 0.5


def test_training_under_larger_loss_weights_is_what_is_saved(runs, finished):
    heavier = "+task.outputs.0.loss_weight=1000", "trainer.max_epochs=2"
    runs.here(finished.name, *JOB, *heavier)
    for key, value in load_model(finished).model.state_dict().items():
        assert torch.equal(value, last(finished)["state_dict"][f"averaged.{key}"])
    assert last(finished)["global_step"] == 20


@pytest.mark.parametrize("lost", ["checkpoints", "checkpoints/last.ckpt", "config.yaml"])
def test_a_model_is_not_overwritten_when_its_run_cannot_resume(runs, finished, lost):
    before = model_of(finished)
    (shutil.rmtree if lost == "checkpoints" else Path.unlink)(finished / lost)
    with pytest.raises(SystemExit, match="holds a trained model"):
        runs.here(finished.name, *JOB)
    assert model_of(finished) == before


def test_a_config_that_no_run_wrote_is_left_alone(runs):
    (folder := runs.folder / "runs/notes").mkdir(parents=True)
    (folder / "config.yaml").write_text("mine: 1\n")
    with pytest.raises(SystemExit, match="is not that of a run"):
        runs.here("notes", *JOB)
    assert (folder / "config.yaml").read_text() == "mine: 1\n"


def test_the_saved_task_opens_as_schnetpacks_and_the_model_has_its_test_errors(original):
    task = torch.load(original / "best_model.task", weights_only=False)
    stored = load_model(original / "best_model")
    torch.testing.assert_close(task.model.state_dict(), stored.model.state_dict())
    assert stored.description.record["n_test"] == 40


def test_a_corrected_attempt_is_the_one_on_record(runs):
    with pytest.raises(ValueError, match="no property 'U0'"):
        runs.here("corrected", *JOB, "globals.property=U0", "data.num_train=100")
    run = runs.here("corrected", *JOB)
    assert config_of(run).globals.property == "energy_U0" and last(run)["global_step"] == 10


def test_a_damaged_checkpoint_is_named_and_a_damaged_cache_rebuilt(runs, finished):
    own = "trainer.max_epochs=2", f"trainer.cache_dir='{finished}/cache'"
    runs.here(finished.name, *JOB, *own)
    for path in finished.glob("cache/*/*.values.npy"):
        path.write_bytes(path.read_bytes()[:200])
    runs.here(finished.name, *JOB, "trainer.max_epochs=3")
    assert last(finished)["global_step"] == 30

    path = finished / "checkpoints/last.ckpt"
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match=r"last\.ckpt is damaged"):
        runs.here(finished.name, *JOB, "trainer.max_epochs=4")
    runs.here(finished.name, *JOB, "trainer.max_epochs=4", "run.ckpt_path=checkpoints/best.ckpt")
    assert last(finished)["global_step"] == 40


def test_a_second_process_is_kept_out_and_sigterm_is_a_failure(runs):
    process, run = runs.start("busy", *JOB, "trainer.max_epochs=5000"), runs.folder / "runs/busy"
    try:
        while not (run / "checkpoints/last.ckpt").exists():
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.01)
        with pytest.raises(SystemExit, match="another process is running"):
            runs.here("busy", *JOB)
    finally:
        process.terminate()
        output, _ = process.communicate()
    assert process.returncode == 143 and "Repeat the command" in output
    assert not (run / "metrics.json").exists()
    epochs = last(run)["epoch"] + 2
    assert last(runs.here("busy", *JOB, f"trainer.max_epochs={epochs}"))["epoch"] == epochs - 1


def test_ctrl_c_says_how_to_go_on(runs, monkeypatch, capsys):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Task, "_follow_schedules", interrupted)
    handler = signal.getsignal(signal.SIGINT)  # Lightning will ignore that signal.
    with pytest.raises(SystemExit, match="130"):
        runs.here("interrupted", *JOB)
    signal.signal(signal.SIGINT, handler)
    assert "Stopped by SIGINT. Repeat the command" in capsys.readouterr().err


def test_a_mistake_is_one_line(runs):
    process = runs.start("mistake", "experiment=forcefield", "data.datapath=typo.xyz")
    output, _ = process.communicate()
    assert process.returncode == 1 and "Traceback" not in output
    assert output.splitlines()[-1] == f"spktrain: there is no file {runs.folder}/typo.xyz"


def test_config_dir_comes_before_our_configs(runs, tmp_path, capsys):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/fast.yaml").write_text("# @package _global_\nglobals: {lr: 0.125}")
    runs.here("shown", "experiment=qm9", f"--config-dir={tmp_path}", "--cfg=job")
    assert "lr: 0.125" in capsys.readouterr().out


def test_the_papers_recipe_trains_in_mixed_precision_and_takes_a_new_rate(runs):
    job = *JOB, "recipe=paper", "trainer.precision=bf16-mixed"
    runs.here("paper_mixed", *job)
    run = runs.here("paper_mixed", *job, "trainer.max_epochs=2", "globals.lr=1e-4")
    assert last(run)["optimizer_states"][0]["param_groups"][0]["lr"] == pytest.approx(1e-4)


@pytest.mark.parametrize(
    ("name", "experiment"), [("water", "forcefield"), ("nbody", "nbody"), ("table", "hcep")]
)
def test_runs_of_the_last_release_resume_on_their_own_database(tmp_path, name, experiment):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/runs-0.3.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run, databases = tmp_path / "runs" / name, set(tmp_path.glob("data/*.db"))
    before, split = last(run)["global_step"], (run / "split.npz").read_bytes()
    Runs(tmp_path, ()).here(name, f"experiment={experiment}", "trainer.max_epochs=3")
    assert last(run)["epoch"] == 2 and last(run)["global_step"] > before
    assert set(tmp_path.glob("data/*.db")) == databases
    assert (run / "split.npz").read_bytes() == split


def test_an_existing_import_and_cache_need_no_lock(runs, copper_run, monkeypatch):
    """So their folder may be read-only. The root user, as in CI, could not be shown that."""
    monkeypatch.delattr("fasteners.InterProcessLock")
    job = "experiment=forcefield", "data.datapath=copper.xyz", "trainer.max_steps=1"
    assert last(runs.here("unlocked", *job))["global_step"] == 1
