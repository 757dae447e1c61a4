"""The Triton kernels against the definition: on a GPU if there is one, else in the interpreter."""

import logging
import sys

import pytest
import torch
from ase.build import bulk
from conftest import DEVICE
from models import batch_of, rattled, write_model
from numpy.testing import assert_allclose
from schnetpack import nn as snn
from schnetpack.atomistic import PairwiseDistances

from schnetpack_savenet import SaVeNet, load_model
from schnetpack_savenet.ops import choice, formulas, gpu
from schnetpack_savenet.ops.gpu import codegen, launch, loop
from schnetpack_savenet.ops.program import backward
from schnetpack_savenet.ops.trial import Trial

pytest.importorskip("triton")
on_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="too large for the interpreter")


def trial(n_atoms, n_pairs, n_channels, n_frame=2, both_ways=False):
    basis = snn.BesselRBF(7, 5.0)
    return Trial.random((n_atoms, n_pairs, n_channels, n_frame), basis, 5.0, 1e-4, both_ways)


def assert_matches_definition(problem, dtype):
    expected = problem.derivatives(None, "cpu", torch.float64)
    actual = problem.derivatives(gpu, DEVICE, dtype)
    curvature = len(expected) - len(problem.inputs)  # by the distances: the spline's weak spot
    for number, (got, want) in enumerate(zip(actual, expected, strict=True)):
        tolerance = 1e-12 if dtype == torch.float64 else 1e-4 if number == curvature else 2e-5
        assert got.shape == want.shape
        assert (got - want).norm() <= tolerance * want.norm(), number


@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [
        ((3, 0, 7), torch.float64),
        ((2, 1, 1), torch.float64),
        ((3, 13, 7, 3), torch.float64),
        ((3, 13, 7, 2, True), torch.float64),  # each pair adds to both of its ends
        ((2, 13, 130), torch.float32),  # two blocks of channels, and several tiles of pairs
        pytest.param((300, 9000, 128), torch.float32, marks=on_gpu),
        pytest.param((50, 900, 256), torch.float64, marks=on_gpu),
    ],
)
def test_matches_definition_to_second_order(sizes, dtype):
    assert_matches_definition(trial(*sizes), dtype)


def test_a_table_gradient_in_parts_and_pairs_past_the_cutoff(monkeypatch):
    monkeypatch.setattr(loop, "_PAIRS_PER_PART", 5)
    problem = trial(2, 21, 4)
    problem.inputs[0][::4] = 5.5
    assert_matches_definition(problem, torch.float64)


def test_a_model_gives_the_results_of_plain_torch(tmp_path, monkeypatch):
    if DEVICE == "cpu":  # the tests above are that trial
        monkeypatch.setattr(choice, "fault_of", lambda *_: None)
        monkeypatch.setattr(choice, "_FAULTS", {})
    path, results = write_model(tmp_path / "model.safetensors"), []
    for backend, device, dtype in [("triton", DEVICE, "float32"), ("torch", "cpu", "float64")]:
        predictor = load_model(path, device, dtype)
        predictor.model.representation.backend = backend
        results.append(predictor.predict([rattled("H2O"), rattled(bulk("Cu"))]))
    for got, want in zip(*results, strict=True):
        assert got.keys() == want.keys()
        for name in want:
            assert_allclose(got[name], want[name], rtol=1e-5, atol=1e-5, err_msg=name)


def test_offsets_past_two_to_the_31st():
    """The last atom's features lie there. Untouched, the rest of them take no memory on a CPU."""
    n_channels, n_atoms = 1024, 2**31 // (3 * 1024) + 2
    wanted = tuple(number == 3 for number in range(6))  # the table
    program, _ = backward(formulas._interact(1, 1, 1, False), wanted, (True, False))
    x = torch.empty(n_atoms, 3, n_channels, device=DEVICE)
    cotangent = torch.empty(n_atoms, n_channels, device=DEVICE)
    x[-1], cotangent[-1] = torch.arange(3 * n_channels).view(3, -1), 2
    last, geometry = torch.tensor([n_atoms - 1], device=DEVICE), x.new_ones(1, 4)
    pairs = gpu.over_pairs(n_atoms, n_channels, last, last, 0 * last, (1, 1), last < 0)
    inputs = [None, None, x, None, geometry, x.new_ones(1, n_channels), cotangent]
    [table] = pairs.run(program, [(3, n_channels)], inputs)
    torch.testing.assert_close(table[0], 2 * x[-1, 0])


def represent(backend):
    model = SaVeNet(4, 1, snn.BesselRBF(3, 4.0), snn.CosineCutoff(4.0), backend=backend)
    batch = {key: value.to(DEVICE) for key, value in batch_of([rattled("H2")]).items()}
    return model.to(DEVICE, torch.float64)(PairwiseDistances()(batch))["scalar_representation"]


@pytest.fixture
def untried(monkeypatch):
    def forget():
        for cached in (choice._report_plain_path, launch.jit, loop._kernel):
            cached.cache_clear()

    monkeypatch.setattr(choice, "_FAULTS", {})
    forget()
    yield
    forget()


def test_right_kernels_pass_their_trial_and_wrong_ones_are_refused(untried, monkeypatch):
    assert represent("triton").isfinite().all()
    monkeypatch.setattr(choice, "_FAULTS", {})
    monkeypatch.setitem(codegen._FORMS, "sigmoid", "1 / (1.01 + tl.exp(-{}))")
    loop._kernel.cache_clear()
    with pytest.raises(ValueError, match=r"no fused kernels that work .* off the definition"):
        represent("triton")


def test_without_triton_plain_torch_serves_and_says_so_once(untried, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "triton", None)
    if DEVICE == "cpu":
        monkeypatch.setattr(choice, "_prefers_triton", lambda *_: True)
    results = []
    with caplog.at_level(logging.WARNING):
        for backend in ("auto", "auto", "torch"):
            torch.manual_seed(0)
            results.append(represent(backend))
    torch.testing.assert_close(results[0], results[2])
    [message] = caplog.messages
    assert "triton" in message and "uses plain torch" in message
