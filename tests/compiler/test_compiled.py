"""Compiled code is held against the same code in plain torch, and against finite differences."""

import copy
import logging
import operator
import pickle
import subprocess
import sys

import pytest
import torch
from schnetpack import nn as snn
from torch import nn
from toys import CUTOFF, Problem

from schnetpack_savenet import GradedRBF
from schnetpack_savenet.compiler import Compiled, OnPairs, Pairs, compiled, cpu, spline, stepwise
from schnetpack_savenet.compiler.cpu import threads
from schnetpack_savenet.compiler.graph import Extent
from schnetpack_savenet.compiler.pairs import one_direction


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("both_ways", [False, True])
@pytest.mark.parametrize(("n_pairs", "n_channels"), [(0, 7), (1, 1), (13, 7), (700, 32)])
def test_matches_torch_to_second_order(n_pairs, n_channels, both_ways, dtype):
    problem = Problem(5 + n_pairs // 10, n_pairs, n_channels, both_ways)
    problem.assert_matches_torch("fused", dtype=dtype)


@pytest.mark.parametrize("n_pairs", [0, 13])
def test_step_by_step_gives_the_same(n_pairs, monkeypatch):
    monkeypatch.setattr(cpu, "execute", stepwise.execute)
    Problem(5, n_pairs, 7, both_ways=True).assert_matches_torch("fused")


@pytest.mark.parametrize("both_ways", [False, True])
def test_finite_differences(both_ways):
    problem = Problem(5, 6, 7, both_ways)
    model = problem.model.double()
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda *x: problem.run(model, "fused", *x), problem.leaves(), fast_mode=True)


def test_the_weights_gradient_through_forces_leaves_out_the_geometrys(monkeypatch):
    execute, graphs = cpu.execute, []

    def noted(graph, *arguments):
        graphs.append(graph)
        return execute(graph, *arguments)

    monkeypatch.setattr(cpu, "execute", noted)
    problem, gradients = Problem(5, 13, 7), []
    model, leaves = problem.model.double(), problem.leaves()
    for backend in ("torch", "fused"):
        energy = problem.run(model, backend, *leaves)[0].square().sum()
        [forces] = torch.autograd.grad(energy, leaves[0], create_graph=True)
        graphs.clear()
        loss, weights = forces.square().sum(), list(model.parameters())
        gradients.append(torch.autograd.grad(loss, weights, materialize_grads=True))
    torch.testing.assert_close(*gradients)
    extents = {value.size.extent for graph in graphs for value in graph.results}
    assert Extent.ONE in extents and Extent.PAIRS not in extents


@pytest.mark.parametrize("openmp", [True, False])
@pytest.mark.parametrize("n_threads", [1, 3, 8])
def test_any_number_of_threads(n_threads, openmp, monkeypatch):
    if not openmp:
        monkeypatch.setattr(threads, "_openmp_parallel", lambda: None)
    before = torch.get_num_threads()
    torch.set_num_threads(n_threads)
    try:
        Problem(400, 5000, 32, both_ways=True).assert_matches_torch("fused")
    finally:
        torch.set_num_threads(before)


class Untraceable(nn.Module):
    def forward(self, distances):
        return (CUTOFF - distances).relu().tanh()


class OnAtoms(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.compiled = function, Compiled(self.forward)

    def forward(self, pairs, x):
        return self.function(x)

    def run(self, x, backend="fused"):
        none = torch.zeros(0, dtype=torch.int64)
        return self.compiled(Pairs(len(x), none, none, x.new_zeros(0, 3), 1.0), x, backend=backend)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 4e-6), (torch.float64, 1e-14)])
@pytest.mark.parametrize("name", ["sigmoid", "exp", "sin", "cos"])
def test_functions_over_a_wide_range(name, dtype, tolerance):
    x = torch.cat([torch.linspace(-45, 45, 999), torch.tensor([torch.nan])]).view(-1, 8).to(dtype)
    function, slack = getattr(torch, name), tolerance if name in ("sin", "cos") else 0
    got = OnAtoms(function).run(x)
    torch.testing.assert_close(got, function(x), rtol=tolerance, atol=slack, equal_nan=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x,
        lambda x: (x, x, torch.zeros_like(x)),
        lambda x: x[..., 2:] - x[:, :, :4] / 3,
        lambda x: torch.cat([x, 2 - x[..., :3]], dim=-1),
        lambda x: x * x.sum(dim=2, keepdim=True),
        lambda x: torch.linalg.cross(x, x[:, :, 1, None].sin() + x**3, dim=1),
        lambda x: torch.where(x > 0.2, 1 / x, x.clamp(-0.5, 0.1)),
        lambda x: x.square().where(x < 0.5, 0.25),
        lambda x: x * (torch.ones_like(x[:, :, :1]) + 1),
        lambda x: operator.imul(x.sin(), (x > 0).float() + (x > 1).float()),
        lambda x: torch.stack(x.unbind(1)[::-1], dim=2),
    ],
)
def test_shapes_and_broadcasting_are_torchs(function):
    x, module = torch.randn(4, 3, 6, dtype=torch.float64, requires_grad=True), OnAtoms(function)
    torch.testing.assert_close(module.run(x), function(x))
    assert torch.autograd.gradcheck(module.run, x, fast_mode=True)


@pytest.mark.parametrize(
    "function",
    [
        torch.tanh,
        lambda x: x - x.sum(dim=0),
        lambda x: x[1:],
        lambda x: x * torch.arange(3.0),
        lambda x: x * (x != 0),
        lambda x: x * ((x > 0) + (x > 0.5)),
        lambda x: x * torch.no_grad()(torch.sin)(x),
        lambda x: operator.iadd(y := x.sin(), x) * y,
        lambda x: operator.imul((y := x.sin())[:, :1], 2) + y,
    ],
)
def test_what_cannot_be_traced_is_refused_or_runs_in_torch_and_says_so_once(function, caplog):
    module, x = OnAtoms(function), torch.randn(3, 3)
    with pytest.raises(ValueError, match="OnAtoms cannot use fused kernels: it cannot be traced"):
        module.run(x)
    compiled._log_once.cache_clear()
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            torch.testing.assert_close(module.run(x, "auto"), function(x))
    assert len(caplog.messages) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.scale.mul_(2),
        lambda model: model.basis.freqs.mul_(1.5),
        lambda model: setattr(model, "gain", nn.Parameter(torch.ones(7))),
        lambda model: setattr(model, "envelope", snn.MollifierCutoff(CUTOFF)),
        lambda model: setattr(model, "envelope", Untraceable()),
        lambda model: setattr(model, "basis", GradedRBF(8, CUTOFF)),
        lambda model: model.head.append(nn.Sigmoid()),
        lambda model: setattr(model.head[2], "bias", None),
    ],
)
def test_a_change_after_the_first_call_is_followed(change):
    problem = Problem(5, 13, 7)
    model = problem.model
    before = problem.run(model, "fused", *problem.inputs)
    change(model)
    after = problem.run(model, "fused", *problem.inputs)
    torch.testing.assert_close(after, problem.run(model, "torch", *problem.inputs))
    assert not torch.allclose(after[0], before[0])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_uses_its_own_weights(duplicate):
    problem = Problem(5, 13, 7)
    before = problem.run(problem.model, "fused", *problem.inputs)
    twin = duplicate(problem.model)
    twin.scale *= 2
    torch.testing.assert_close(problem.run(twin, "fused", *problem.inputs)[0], 2 * before[0])


def test_bad_indices_and_shapes_are_refused():
    problem = Problem(5, 13, 7)
    vectors, s, v, drift = problem.inputs
    with pytest.raises(ValueError, match=r"got \(4, 3, 7\).*expected 105 values"):
        problem.run(problem.model, "fused", vectors, s, v[:-1], drift)
    problem.j += 5
    with pytest.raises(IndexError, match="j runs from"):
        problem.run(problem.model, "fused", *problem.inputs)


def test_only_lists_that_mirror_themselves_are_halved():
    def halved(i, j, vectors, *more):
        return one_direction(Pairs(4, torch.tensor(i), torch.tensor(j), vectors, CUTOFF), more)

    (a, b), ends = torch.randn(2, 3), ([0, 1, 2, 1], [1, 0, 1, 2])
    vectors, even = torch.stack([a, -a, b, -b]), torch.tensor([1.0, 1, 2, 2])
    assert halved(*ends, vectors, OnPairs(even)).tolist() == [0, 3]
    assert halved(*ends, vectors, OnPairs(even, is_odd=True)) is None
    assert halved(*ends, vectors, OnPairs(vectors)) is None
    assert halved(*ends, torch.stack([a, -a, b, a - b])) is None  # to another periodic image
    assert halved([0, 1, 2, 3], [1, 2, 0, 1], vectors) is None
    assert halved([0, 0], [0, 0], torch.stack([a, a])) is None


def test_a_message_that_does_not_vanish_at_the_cutoff_ends_there_on_every_back_end():
    problem = Problem(5, 13, 7)
    problem.model.filter = nn.Linear(8, 14, bias=True)
    problem.assert_matches_torch("fused")


def test_a_spline_follows_its_basis_or_stands_aside():
    basis, device = snn.GaussianRBF(20, CUTOFF), torch.device("cpu")
    before = spline.spline_of(basis, CUTOFF, device)
    basis.widths *= 0.5
    after = spline.spline_of(basis, CUTOFF, device)
    assert after.n_intervals > before.n_intervals

    graded = GradedRBF(12, CUTOFF)
    wide = spline.spline_of(graded, CUTOFF, device)
    graded.cutoff = 3.0
    assert spline.spline_of(graded, CUTOFF, device) is not wide

    distances = torch.linspace(0.5, CUTOFF, 1001)
    rows = after.first_rows(distances)
    weights = torch.stack(spline.row_weights(distances * after.density - rows), dim=1)
    table = after.coefficients[rows[:, None] + torch.arange(spline.SPAN)]
    torch.testing.assert_close((weights[..., None] * table).sum(1), basis(distances))
    assert spline.spline_of(snn.GaussianRBF(20, CUTOFF, trainable=True), CUTOFF, device) is None
    assert spline.spline_of(snn.GaussianRBF(200, CUTOFF), CUTOFF, device) is None


def test_compiled_kernels_are_cached_and_damaged_ones_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("SAVENET_CACHE", str(tmp_path))
    script = (
        "import numpy as np, torch; from schnetpack_savenet.compiler.sparse import summed;"
        "first = np.zeros(2, np.int64);"
        "assert summed(first, first, np.ones(2), 1, torch.ones(1, 1)) == 2"
    )

    def run():
        subprocess.run([sys.executable, "-c", script], check=True)
        [path] = (tmp_path / "kernels").iterdir()
        return path, path.stat().st_ino, path.read_bytes()

    path, _, code = first = run()
    assert run() == first
    path.write_bytes(code[:-50])
    assert run()[2] == code
