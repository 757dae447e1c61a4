"""The simulator, SaVeNet's extra inputs, and `experiment=nbody`."""

import json

import ase.db
import numpy as np
import pytest
import torch
from conftest import configure, example
from hydra.utils import instantiate
from models import randomize
from numpy.testing import assert_allclose
from omegaconf import OmegaConf
from scipy.spatial.transform import Rotation

from schnetpack_savenet import NBodyData, ParticleModel, load_model
from schnetpack_savenet.inference.model_file import Description, ModelFile
from schnetpack_savenet.nbody.simulator import TASKS, draw, simulate

SIZES = ["data.num_train=400", "data.num_val=100", "data.num_test=100"]


@pytest.mark.parametrize("task", TASKS)
def test_the_simulator_reproduces_the_original(shared, task):
    x, v, q, target = (
        np.load(shared / "nbody/reference.npz")[f"{task}_{name}"]
        for name in ("x", "v", "q", "target")
    )
    assert_allclose(simulate(task, x, v, q, 1000)[0], target, rtol=0, atol=1e-8)


def test_two_opposite_charges_orbit_with_keplers_period():
    """The three others are far away. At distance 1, the period is 2 pi / sqrt(2)."""
    x = np.array([[[0.5, 0, 0], [-0.5, 0, 0], *(1e6 * np.eye(3))]])
    v = np.zeros_like(x)
    v[0, :2, 1] = 0.5**0.5, -(0.5**0.5)
    half, _ = simulate("es5", x, v, np.array([[1.0, -1, 1, 1, 1]]), round(1000 * np.pi / 2**0.5))
    assert_allclose(half[0, :2], -x[0, :2], atol=3e-3)


def test_samples_are_seeded_and_as_hard_as_the_published_ones():
    x, v, q = draw("es5", 2000, seed=0)
    assert_allclose(draw("es5", 3, seed=0)[0], x[:3], rtol=0, atol=0)
    assert not np.allclose(draw("es5", 3, seed=1)[0], x[:3])
    target, _ = simulate("es5", x, v, q, 1000)
    assert np.mean((target - x) ** 2) == pytest.approx(0.270, rel=0.08)
    assert np.mean((target - x - v) ** 2) == pytest.approx(0.109, rel=0.3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    config = configure("experiment=nbody_rollout", "model.representation.n_atom_basis=8").model
    description = Description(
        OmegaConf.to_container(config, resolve=True), 100, "Ang", {}, [1], {}, False
    )
    path = tmp_path_factory.mktemp("nbody") / "model.safetensors"
    ModelFile.of(description, randomize(instantiate(config)).double()).write(path)
    with pytest.raises(ValueError, match="ParticleModel"):
        load_model(path)
    return ParticleModel(path)


def test_predictions_turn_move_and_permute_and_see_only_products_of_charges(model):
    x, v, q = draw("es5", 3, seed=2)
    turn, order = Rotation.random(rng=0).as_matrix(), [3, 0, 4, 1, 2]
    before, after = (
        model(x, v, q),
        model((x @ turn + 7)[:, order], (v @ turn)[:, order], -q[:, order]),
    )
    assert_allclose((before["positions"] @ turn + 7)[:, order], after["positions"], atol=1e-9)
    assert_allclose(
        (before["final_velocities"] @ turn)[:, order], after["final_velocities"], atol=1e-9
    )
    q[:, 0] *= -1
    assert not np.allclose(model(x, v, q)["positions"], before["positions"])


def test_the_extra_inputs_on_the_fused_operator_match_plain_torch(model):
    results = []
    for model.model.representation.backend in ("torch", "fused"):
        results.append(model(*draw("es5", 3, seed=2)))
    torch.testing.assert_close(*results)


def test_a_run_beats_free_flight(runs):
    run = runs.here("nbody", "experiment=nbody", *SIZES, "trainer.max_epochs=30")
    x, v, q = (each[:100] for each in draw("es5", 600, seed=0))  # the test set
    target, _ = simulate("es5", x, v, q, 1000)
    error = np.mean((ParticleModel(run)(x, v, q)["positions"] - target) ** 2)
    reported = json.loads((run / "metrics.json").read_text())["positions"]["mse"]
    assert reported == pytest.approx(error, rel=1e-4)
    assert error < np.mean((x + v - target) ** 2) / 2


def test_the_rollout_example(runs, tmp_path):
    run = runs.here("rollout", "experiment=nbody_rollout", *SIZES, "trainer.max_epochs=20")
    output = example("nbody_rollout", run, "--steps=4", "-o", tmp_path / "rollout.gif")
    learned, free = map(float, output.split()[-3::2])
    assert learned < free and (tmp_path / "rollout.gif").stat().st_size > 10_000


def test_an_unknown_task_is_named(runs):
    with pytest.raises(Exception, match="task is 'es7', expected one of es5"):
        runs.here("es7", "experiment=nbody", "data.task=es7")


def test_a_lead_in_gives_samples_of_every_age(tmp_path):
    sizes = {"num_train": 9, "num_val": 1, "num_test": 1}
    data = NBodyData("es5", horizon=10, lead_in=100, import_dir=str(tmp_path), **sizes)
    data.prepare_data()
    start = draw("es5", 11, 0)
    for age, row in enumerate(ase.db.connect(data.datapath).select()):
        for n_steps, found in [(0, row.positions), (10, row.data["positions"])]:
            expected = simulate("es5", *start, 10 * age + n_steps)[0][age]
            assert_allclose(found, expected, atol=1e-12)
