"""Padding and CUDA graphs. Without a GPU, `tape` stands in for the graphs."""

import copy
import json
import logging
import multiprocessing
import pickle

import ase.io
import numpy as np
import pytest
import tape
import torch
from ase.build import bulk, fcc111
from conftest import DEVICE, Runs
from hypothesis import given
from hypothesis import strategies as st
from models import (
    CUTOFF,
    batch_of,
    cluster,
    describe,
    random_model,
    rattled,
    uneven_copper,
    write_model,
)
from numpy.testing import assert_allclose

from schnetpack_savenet import EnergyHead, ForceHead, SaVeNetCalculator, load_model
from schnetpack_savenet.compiler.gpu import checked
from schnetpack_savenet.inference import replay
from schnetpack_savenet.keys import PROGRESS
from schnetpack_savenet.replay import graph
from schnetpack_savenet.replay.padding import Padded, Sizes
from schnetpack_savenet.training.replay import ReplayedModel

NAMES = ["energy", "homo", "extent", "dipole_moment", "bound", "forces", "stress"]
BACKEND = "torch" if DEVICE == "cpu" else "triton"  # a tape cannot see into the CPU's kernels
# In float64 the basis runs in torch, and SchNetPack's `BesselRBF` cannot be recorded.
GRADED = {"_target_": "schnetpack_savenet.GradedRBF", "n_rbf": 8, "cutoff": CUTOFF}


@pytest.fixture(autouse=True)
def recordings(monkeypatch):
    """Each graph that gets recorded."""
    if DEVICE == "cpu":
        tape.install(monkeypatch)
    made, record = [], graph._record
    monkeypatch.setattr(graph, "_record", lambda *given: made.append(None) or record(*given))
    return made


@pytest.fixture
def warnings(caplog):
    caplog.set_level(logging.WARNING, "schnetpack_savenet")
    return lambda: [each.message for each in caplog.records if "savenet" in each.name]


def full_model(backend=BACKEND, **options):
    model = random_model(describe(backend=backend, radial_basis=GRADED, **options))
    bound = EnergyHead(8, CUTOFF, "bound")
    bound.isolated += 1
    model.output_modules.extend([bound, ForceHead(stress=True)])
    model.collect_derivatives()
    model.collect_outputs()
    return model.to(DEVICE, torch.float64).train()


def on_device(frames, **more):
    return {key: value.to(DEVICE) for key, value in (batch_of(frames) | more).items()}


def gradients(model, outputs):
    loss = sum(outputs[name].sin().sum() for name in NAMES)
    return torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@given(sizes=st.lists(st.integers(1, 6), min_size=1, max_size=3), spare=st.integers(0, 9))
def test_padding_changes_no_result_and_no_gradient(backend, sizes, spare):
    if (backend, DEVICE) == ("auto", "cpu"):
        pytest.importorskip("llvmlite")
    model = full_model(backend)
    batch = on_device([*(cluster(n, n) for n in sizes), rattled(bulk("Cu"))])
    larger = on_device([cluster(0, 9)] * (len(sizes) + 1 + spare % 3) + [bulk("Cu")] * (spare > 2))
    room = Sizes(*map(max, Sizes.of(batch).with_room(), Sizes.of(larger).with_room()))
    padded = Padded(larger, room, CUTOFF)
    padded.load(batch)
    got = {name: padded.trim(value) for name, value in model(dict(padded.tensors)).items()}
    want = model(batch)
    torch.testing.assert_close(got, want, rtol=1e-12, atol=1e-12)
    torch.testing.assert_close(gradients(model, got), gradients(model, want))


def test_replayed_training_follows_batches_weights_and_noise(recordings, warnings):
    model = full_model()
    replayed = ReplayedModel(model, NAMES)
    steps = [
        ([5, 6], 0.0),
        ([6, 4], 0.1),
        ([3], 0.2),
        ([6, 5], None),
        ([9, 9, 2], None),
        ([1], None),
    ]
    for step, (sizes, done) in enumerate(steps):
        more = {} if done is None else {PROGRESS: torch.tensor(done).double()}
        frames = [*(cluster(step + n, n) for n in sizes), bulk("Cu")]
        got, want = replayed(on_device(frames, **more)), model(on_device(frames, **more))
        torch.testing.assert_close(got, {name: want[name] for name in NAMES})
        grads = gradients(model, got)
        torch.testing.assert_close(grads, gradients(model, want))
        with torch.no_grad():
            torch._foreach_add_(list(model.parameters()), [0.01 * each.sign() for each in grads])
    assert len(recordings) == 3  # at first, when the noise ended, and for the larger batch
    assert not warnings()


def test_gradients_of_several_replays_add_up():
    model = full_model()
    totals = []
    for run in (ReplayedModel(model, ["energy"]), model):
        model.zero_grad()
        for seed in range(4):
            run(on_device([cluster(seed, 5)]))["energy"].sum().backward()
        totals.append([p.grad for p in model.parameters()])
    torch.testing.assert_close(*totals)


def test_a_graph_with_a_stuck_input_is_given_up(warnings):
    model, calls = full_model(), []
    model.output_modules[0].register_forward_hook(
        lambda _, __, out: out | {"energy": out["energy"] * len(calls)}
    )
    replayed = ReplayedModel(model, ["energy"])
    for seed in range(3):
        calls.append(None)
        batch = on_device([cluster(seed, 5)])
        torch.testing.assert_close(replayed(dict(batch))["energy"], model(batch)["energy"])
    [message] = warnings()
    assert "training step as a CUDA graph failed" in message


def test_a_graph_with_stuck_force_gradients_is_given_up(warnings):
    model, calls = full_model(), []

    def spoil(_, __, out):
        if out["forces"].requires_grad:
            out["forces"].register_hook(lambda grad: grad * len(calls))

    model.output_modules[-1].register_forward_hook(spoil)
    replayed = ReplayedModel(model, ["forces"])
    for seed in range(2):
        calls.append(None)
        replayed(on_device([cluster(seed, 5)]))["forces"].square().sum().backward()
    [message] = warnings()
    assert "its result is off by" in message


@pytest.fixture
def path(tmp_path):
    return write_model(tmp_path / "model.safetensors", radial_basis=GRADED)


def calculators(path, backend=BACKEND):
    """One that records graphs, and a predictor that does not."""
    calc, plain = SaVeNetCalculator(path, DEVICE, "float64"), load_model(path, "cpu", "float64")
    calc.predictor.model.representation.backend = backend
    plain.model.representation.backend, plain._replayed = "torch", None
    return calc, plain


def assert_same(got, want):
    for first, second in zip(got, want, strict=True):
        assert first.keys() == second.keys()
        for name in second:
            assert_allclose(first[name], second[name], rtol=0, atol=1e-8, err_msg=name)


@pytest.mark.parametrize("search_on_device", [False, True])
def test_a_simulation_is_never_stale(path, recordings, warnings, monkeypatch, search_on_device):
    monkeypatch.setattr(replay, "_ATOMS_TO_SEARCH_ON_DEVICE", 1 if search_on_device else 99)
    (calc, plain), rng = calculators(path), np.random.default_rng(0)
    frames = [rattled("CH3CH2OH"), bulk("Cu", a=4.4).repeat((2, 1, 1)), fcc111("Cu", (1, 1, 2))]
    searches, search = [], calc.predictor._replayed._with_pairs
    calc.predictor._replayed._with_pairs = lambda group: searches.append(None) or search(group)
    for step in range(30):
        for atoms in frames:
            atoms.positions += rng.normal(0, 0.02, atoms.positions.shape)
        frames[1].set_cell(frames[1].cell @ (0.985 * np.eye(3) + 0.002), scale_atoms=True)
        frames[0].positions[0] += [0.6 * (step == 20), 0, 0]
        assert_same(calc.predictor.predict(frames), plain.predict(frames))
    assert 2 <= len(recordings) < len(searches) < 20  # the shrinking cell outgrew the buffers
    assert not any("predictions" in message for message in warnings())


def test_a_calculator_changes_systems_and_still_refuses_bad_ones(path, recordings, warnings):
    calc, plain = calculators(path)
    for atoms, charge in [(rattled("H2O"), 0), (rattled("H2O"), 1), (rattled("NH3"), 1)]:
        atoms.calc, atoms.info["charge"] = calc, charge
        for _ in range(7):
            atoms.positions[0] += 0.01
            atoms.get_forces()
            assert_same([calc.results], plain.predict([atoms], calc.results))
    assert len(recordings) == 3
    for twin in (copy.deepcopy(calc), pickle.loads(pickle.dumps(calc))):
        assert twin.predictor.predict([atoms])[0]["energy"] == pytest.approx(calc.results["energy"])

    for distance in (0.1, 0.05):
        atoms.positions[1] = atoms.positions[0] + [distance, 0, 0]
        atoms.get_forces()
    for position, cause in [(atoms.positions[0] + 0.001, "coincide"), (np.nan, "NaN")]:
        atoms.positions[1] = position
        with pytest.raises(ValueError, match=cause):
            atoms.get_forces()
    assert not warnings()


def test_a_basis_that_cannot_be_recorded_gets_no_graph(tmp_path, recordings, warnings):
    calc, plain = calculators(write_model(tmp_path / "bessel.safetensors"))
    for seed in range(5):
        frames = [rattled("H2O", seed)]
        assert_same(calc.predictor.predict(frames), plain.predict(frames))
    assert not recordings and not warnings()


def test_graphs_outlive_each_other(path, recordings, warnings):
    """The calculators of an ensemble or a band each have a graph, and some are dropped."""
    plain, calcs = calculators(path)[1], [calculators(path)[0] for _ in range(3)]
    for seed in range(12):
        frames = [rattled("CH3CH2OH", seed)]
        for calc in calcs:
            assert_same(calc.predictor.predict(frames), plain.predict(frames))
        if seed in (6, 9):
            del calcs[0]
            torch.cuda.empty_cache()
    assert len(recordings) == 3 and not warnings()


def energy_in_a_worker(path):
    return SaVeNetCalculator(path).get_potential_energy(rattled("H2O"))


def test_a_forked_worker_can_make_a_calculator(path):
    energy = energy_in_a_worker(path)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(energy_in_a_worker, [path]).get(100) == pytest.approx(energy)


def test_a_wrong_replay_never_reaches_the_user(path, warnings, monkeypatch):
    step = replay._step
    monkeypatch.setattr(replay, "_step", lambda a, b, *rest: step(a, 1.01 * b, *rest))
    calc, plain = calculators(path)
    for seed in range(6):
        frames = [rattled("H2O", seed)]
        assert_same(calc.predictor.predict(frames), plain.predict(frames))
    [message] = warnings()
    assert "predictions as a CUDA graph failed" in message


def test_the_kernels_in_a_graph_follow_the_pairs_and_the_weights(tmp_path, recordings, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(checked, "_check", lambda *_: None)
    monkeypatch.setattr(replay, "_CALLS_BEFORE_RECORDING", 0)
    monkeypatch.setattr(replay, "N_CHECKS", 0)
    path = write_model(tmp_path / "model.safetensors", n_interactions=1, radial_basis=GRADED)
    (calc, plain), atoms = calculators(path, "triton"), rattled("CO2")
    for height in (2.95, 2.8, 0.0):  # the oxygens come within the cutoff, then trade places
        atoms.positions[1:, 2] = (height, -1.15) if height else (-1.2, 1.1)
        assert_same(calc.predictor.predict([atoms]), plain.predict([atoms]))
    assert len(recordings) == 1
    with torch.no_grad():
        for predictor in (calc.predictor, plain):
            predictor.model.representation.layers[0].filter.weight.mul_(2)
    calc.predictor._max_simulated = 0
    calc.predictor.predict([atoms, atoms])  # This goes past the graph, and makes new tables.
    assert_same(calc.predictor.predict([atoms]), plain.predict([atoms]))
    assert len(recordings) == 2


def train(folder, name, *overrides):
    if not (folder / "data.xyz").exists():
        ase.io.write(folder / "data.xyz", uneven_copper(30))
    settings = [
        *("experiment=forcefield", "data.datapath=data.xyz", "data.batch_size=4"),
        *("data.num_test=6", "globals.cutoff=4.5", f"trainer.accelerator={DEVICE}"),
        *(f"model.representation.backend={BACKEND}", "task.teacher=none"),
    ]
    run = Runs(folder).here(name, *settings, *overrides)
    return json.loads((run / "metrics.json").read_text())["forces"]["mae"]


def test_a_run_with_graphs_is_the_run_without(tmp_path, recordings, warnings, monkeypatch):
    overrides = "trainer.max_epochs=3", "trainer.precision=64-true"
    error = train(tmp_path, "with", *overrides)
    assert recordings and not warnings()
    monkeypatch.setattr(graph, "available", lambda device: False)
    assert train(tmp_path, "without", *overrides) == pytest.approx(error, rel=1e-6)


def test_mixed_precision_learns_under_graphs(tmp_path, warnings):
    untrained = train(tmp_path, "untrained", "trainer.max_steps=1", "globals.lr=0")
    error = train(
        tmp_path,
        "mixed",
        "trainer.max_epochs=18",
        "trainer.precision=bf16-mixed",
        "globals.lr=0.01",
    )
    assert error < untrained / 2 and not warnings()
