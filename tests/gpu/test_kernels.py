"""The Triton kernels against the definition: on a GPU if there is one, else in the interpreter."""

import logging
import sys

import pytest
import torch
from ase.build import bulk
from conftest import DEVICE
from models import batch_of, rattled, write_default_force_field, write_model
from numpy.testing import assert_allclose
from schnetpack import nn as snn
from schnetpack.atomistic import PairwiseDistances
from toys import Problem

from schnetpack_savenet import SaVeNet, load_model
from schnetpack_savenet.compiler import compiled
from schnetpack_savenet.compiler.gpu import checked, codegen, launch, loop
from schnetpack_savenet.compiler.program import Operand, Output, Place, loads_of, program_of

pytest.importorskip("triton")
on_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="too large for the interpreter")


@pytest.fixture
def unchecked(monkeypatch):
    """The interpreter is slow, and these tests are themselves the check."""
    monkeypatch.setattr(checked, "_check", lambda *_: None)


@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [
        ((3, 0, 7), torch.float64),
        ((2, 1, 1), torch.float64),
        ((3, 13, 7), torch.float64),
        ((2, 13, 130), torch.float32),  # two blocks of channels, and several tiles of pairs
        pytest.param((300, 9000, 128), torch.float32, marks=on_gpu),
        pytest.param((50, 900, 256), torch.float64, marks=on_gpu),
    ],
)
def test_matches_torch_to_second_order(sizes, dtype, unchecked):
    Problem(*sizes).assert_matches_torch("triton", DEVICE, dtype)


def test_a_table_gradient_in_parts(monkeypatch, unchecked):
    monkeypatch.setattr(loop, "_PAIRS_PER_PART", 5)
    Problem(2, 21, 4).assert_matches_torch("triton", DEVICE)


@pytest.mark.parametrize("write", [write_model, write_default_force_field])
def test_a_model_gives_the_results_of_plain_torch(write, tmp_path, unchecked):
    path, results = write(tmp_path / "model.safetensors"), []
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
    vectors, row = Operand(Place.ENDS, 3, span=2), Operand(Place.TABLE, 1)
    program = program_of(False, n_channels, (vectors,), (Output(row, (loads_of(0, vectors)[4],)),))
    x = torch.empty(n_atoms, 3, n_channels, device=DEVICE)
    x[-1] = torch.arange(3 * n_channels).view(3, -1)
    records = torch.tensor([[0, 0, n_atoms - 1, 0]], device=DEVICE)
    [table] = loop.PairLoop(1, n_atoms, 1, records, records[:, 0] < 0, 1).run(program, [x], x)
    torch.testing.assert_close(table, x[-1, 1])


def represent(backend):
    model = SaVeNet(4, 1, snn.BesselRBF(3, 4.0), snn.CosineCutoff(4.0), backend=backend)
    batch = {key: value.to(DEVICE) for key, value in batch_of([rattled("H2")]).items()}
    return model.to(DEVICE, torch.float64)(PairwiseDistances()(batch))["scalar_representation"]


@pytest.fixture
def untried(monkeypatch):
    def forget():
        for cached in (compiled._log_once, checked._check, launch.jit, loop._kernel):
            cached.cache_clear()
        monkeypatch.setattr(checked, "_FAULTS", {})

    forget()
    yield forget
    forget()


@pytest.fixture
def auto_means_triton(monkeypatch):
    monkeypatch.setattr(compiled, "_wants_triton", lambda *_: True)


def test_right_kernels_pass_their_check_and_wrong_ones_are_refused(untried, monkeypatch):
    assert represent("triton").isfinite().all()
    untried()
    monkeypatch.setitem(codegen._FORMS, "sigmoid", "1 / (1.01 + tl.exp(-{}))")
    with pytest.raises(ValueError, match=r"use fused kernels: .*a result is off by"):
        represent("triton")


def test_a_kernel_that_fails_in_a_later_pass_is_replaced_at_once(
    untried, auto_means_triton, monkeypatch, caplog
):
    def check(program, *_):
        is_gradient = any(each.operand.place is Place.TABLE for each in program.outputs)
        return "it fails" if is_gradient else None

    check.cache_clear = lambda: None
    monkeypatch.setattr(checked, "_check", check)
    Problem(3, 13, 7).assert_matches_torch("auto", DEVICE)
    [message] = caplog.messages
    assert "runs in plain torch" in message and "it fails" in message


def test_without_triton_plain_torch_serves_and_says_so_once(
    untried, auto_means_triton, monkeypatch, caplog
):
    monkeypatch.setitem(sys.modules, "triton", None)
    results = []
    with caplog.at_level(logging.WARNING):
        for backend in ("auto", "auto", "torch"):
            torch.manual_seed(0)
            results.append(represent(backend))
    torch.testing.assert_close(results[:2], [results[2]] * 2)
    [message] = caplog.messages
    assert "triton" in message and "runs in plain torch" in message
