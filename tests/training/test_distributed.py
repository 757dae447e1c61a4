"""Several processes, started as users start them."""

import json
import socket

import ase.io
import pytest
import torch
from models import uneven_copper

# Batches and the validation set divide unevenly, sizes differ, and half the stresses are missing.
RUN = [
    *("experiment=forcefield", "data.datapath=uneven.xyz", "globals.cutoff=3.5"),
    *("data.num_train=25", "data.num_val=5", "data.num_test=7"),
    *("trainer.max_epochs=3", "trainer.precision=64-true"),
    "task.optimizer_cls=schnetpack_savenet.Muon",  # SOAP turns float64's rounding into 1e-5.
]
HALF = "data.batch_size=4"


def outcome(run):
    """The averaged weights, the best validation loss, and the test errors."""
    last = torch.load(run / "checkpoints/last.ckpt", weights_only=True)
    weights = {k: v for k, v in last["state_dict"].items() if "noise" not in k}  # idle by now
    [score] = [s["best_model_score"] for s in last["callbacks"].values() if "best_k_models" in s]
    metrics = json.loads((run / "metrics.json").read_text())
    return weights, float(score), {name: each["mae"] for name, each in metrics.items()}


@pytest.fixture(scope="module")
def single(runs):
    ase.io.write(runs.folder / "uneven.xyz", uneven_copper(37))
    return outcome(runs.here("single", *RUN, "data.batch_size=8"))


def test_two_devices_match_one_at_the_same_global_batch(runs, single):
    run = runs.command("two", *RUN, HALF, "trainer.devices=2")
    torch.testing.assert_close(outcome(run), single, rtol=1e-6, atol=1e-7)


DRIFT = """
import torch
from pytorch_lightning import Callback

class Drift(Callback):
    def on_train_start(self, trainer, task):
        next(task.model.parameters()).data += 0.01 * trainer.global_rank

    def on_train_end(self, trainer, task):
        torch.save([each.data for each in task.model.parameters()], f"{trainer.global_rank}.pt")
"""


@pytest.mark.usefixtures("single")
def test_ranks_that_drift_apart_are_brought_together(runs, tmp_path):
    (tmp_path / "drift.py").write_text(DRIFT)
    job = *RUN[:6], HALF, "trainer.devices=2", "trainer.max_steps=102"
    process = runs.start(
        "drift", *job, "+callbacks.drift._target_=drift.Drift", PYTHONPATH=tmp_path
    )
    output = process.communicate()[0]
    assert process.returncode == 0, output
    weights = [torch.load(runs.folder / f"runs/drift/{rank}.pt") for rank in range(2)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_two_nodes_under_slurm_match_too_and_build_one_cache(runs, single):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = {"SLURM_NTASKS": 2, "SLURM_NTASKS_PER_NODE": 1, "SLURM_LOCALID": 0, "SLURM_JOB_ID": 1}
    job |= {"SLURM_JOB_NAME": "test", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    overrides = *RUN, HALF, "trainer.num_nodes=2", f"run.data_dir='{runs.folder}/fresh'"
    nodes = [
        runs.start("nodes", *overrides, **job, SLURM_PROCID=rank, SLURM_NODEID=rank)
        for rank in range(2)
    ]
    outputs = [node.communicate()[0] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], outputs
    assert sum("Caching" in output for output in outputs) == 1
    torch.testing.assert_close(outcome(runs.folder / "runs/nodes"), single, rtol=1e-6, atol=1e-7)
