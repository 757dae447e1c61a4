"""The fused operators against their definition and against finite differences."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from schnetpack import nn as snn

from schnetpack_savenet.ops import cpu, spline
from schnetpack_savenet.ops.cpu import launch, threads
from schnetpack_savenet.ops.pairs import mirrored
from schnetpack_savenet.ops.program import Operand, Output, Place, trace
from schnetpack_savenet.ops.trial import Trial

CUTOFF, CPU = 5.0, torch.device("cpu")


def problem(n_pairs, n_channels, n_atoms=5, both_ways=False):
    basis = snn.BesselRBF(8, CUTOFF)
    return Trial.random((n_atoms, n_pairs, n_channels, 2), basis, CUTOFF, 1e-4, both_ways)


def leaves(trial):
    return [each.detach().requires_grad_() for each in trial.inputs]


def assert_matches_definition(trial, dtype, tolerance):
    expected = trial.derivatives(None, "cpu", torch.float64)
    actual = trial.derivatives(cpu, "cpu", dtype)
    curvature = len(expected) - len(trial.inputs)  # by the distances: the spline's weak spot
    for number, (got, want) in enumerate(zip(actual, expected, strict=True)):
        assert got.shape == want.shape
        assert (got - want).norm() <= tolerance * (5 if number == curvature else 1) * want.norm()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
@pytest.mark.parametrize("both_ways", [False, True])
@pytest.mark.parametrize(("n_pairs", "n_channels"), [(0, 7), (1, 7), (13, 7), (700, 32)])
def test_matches_definition_to_second_order(n_pairs, n_channels, both_ways, dtype, tolerance):
    trial = problem(n_pairs, n_channels, 5 + n_pairs // 10, both_ways)
    trial.inputs[0][5::6] = 1.1 * CUTOFF
    assert_matches_definition(trial, dtype, tolerance)


@pytest.mark.parametrize("both_ways", [False, True])
def test_finite_differences(both_ways):
    trial = problem(6, 7, both_ways=both_ways)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda *x: trial.layer(cpu, *x), leaves(trial), fast_mode=True)


@pytest.mark.parametrize("openmp", [True, False])
@pytest.mark.parametrize("n_threads", [1, 3, 8])
def test_any_number_of_threads(n_threads, openmp, monkeypatch):
    if not openmp:
        monkeypatch.setattr(threads, "_openmp_parallel", lambda: None)
    before = torch.get_num_threads()
    torch.set_num_threads(n_threads)
    try:
        assert_matches_definition(problem(2500, 32, 90, both_ways=True), torch.float64, 1e-12)
    finally:
        torch.set_num_threads(before)


def test_a_pass_computes_only_the_gradients_that_it_uses(monkeypatch):
    trial = problem(13, 7)
    inputs, expected = leaves(trial), trial.derivatives(None, "cpu", torch.float64)[2:]
    written, run = [], launch.run

    def recording(program, *arguments):
        written.extend(output.operand.place for output in program.outputs)
        return run(program, *arguments)

    monkeypatch.setattr(launch, "run", recording)
    # By the distances, then by the filter weights.
    for number, place in [(0, Place.PAIR), (6, Place.TABLE)]:
        total = sum(each.square().sum() for each in trial.layer(cpu, *inputs))
        written.clear()
        torch.testing.assert_close(torch.autograd.grad(total, inputs[number])[0], expected[number])
        assert set(written) == {Place.ATOM, place}


def test_nothing_with_channels_is_stored_per_pair():
    trial = problem(1000, 32, both_ways=True)
    inputs = leaves(trial)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        trial.layer(cpu, *inputs)
    assert 0 < max(sizes) < 1000 * 32


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-6), (torch.float64, 1e-14)])
def test_sigmoid_over_its_whole_range(dtype, tolerance):
    operand = Operand(Place.ATOM, 1)
    program = trace(lambda z: [Output(operand, (z[0].sigmoid(),))], operand)
    z = torch.cat([torch.linspace(-45, 45, 997), torch.tensor([torch.inf, 60, torch.nan])]).to(
        dtype
    )
    [got] = cpu.over_atoms(125, 8).run(program, [z.shape], [z])
    torch.testing.assert_close(got, z.sigmoid(), rtol=tolerance, atol=0, equal_nan=True)


def test_bad_indices_and_shapes_are_refused():
    trial = problem(13, 7)
    inputs = leaves(trial)
    with pytest.raises(IndexError, match="idx_j runs from"):
        replace(trial, idx_j=trial.idx_j + trial.n_atoms).layer(cpu, *inputs)
    inputs[5] = inputs[5][:-1]
    with pytest.raises(ValueError, match=r"got \(4, 21\).*expected 105 values"):
        trial.layer(cpu, *inputs)


def test_only_lists_with_every_reverse_are_mirrored():
    r_ij = torch.randn(4, 3)
    assert mirrored(torch.tensor([0, 1, 2, 1]), torch.tensor([1, 0, 1, 2]), r_ij) is not None
    assert mirrored(torch.tensor([0, 1, 2, 3]), torch.tensor([1, 2, 0, 1]), r_ij) is None
    assert mirrored(torch.tensor([0, 0]), torch.tensor([0, 0]), r_ij[:1].repeat(2, 1)) is None


def test_spline_follows_its_basis_or_stands_aside():
    basis = snn.GaussianRBF(20, CUTOFF)
    before = spline.spline_of(basis, CUTOFF, CPU)
    basis.widths *= 0.5
    after = spline.spline_of(basis, CUTOFF, CPU)
    assert after.n_intervals > before.n_intervals

    distances = torch.linspace(0.5, CUTOFF, 1001)
    rows, weights = spline.locate(distances, torch.ones(1001), CUTOFF, after.n_intervals, cpu)
    table = after.coefficients[rows[:, None] + torch.arange(spline.SPAN)]
    torch.testing.assert_close((weights[..., None] * table).sum(1), basis(distances))
    assert spline.spline_of(snn.GaussianRBF(20, CUTOFF, trainable=True), CUTOFF, CPU) is None
    assert spline.spline_of(snn.GaussianRBF(200, CUTOFF), CUTOFF, CPU) is None


def test_compiled_kernels_are_cached_and_damaged_ones_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("SAVENET_CACHE", str(tmp_path))
    script = (
        "import torch; from schnetpack_savenet.ops import cpu, spline;"
        "assert abs(spline.locate(torch.ones(1), torch.ones(1), 5.0, 64, cpu)[1].sum() - 1) < 1e-6"
    )

    def run():
        subprocess.run([sys.executable, "-c", script], check=True)
        [path] = (tmp_path / "kernels").iterdir()
        return path, path.stat().st_ino, path.read_bytes()

    path, _, code = first = run()
    assert run() == first
    path.write_bytes(code[:-50])
    assert run()[2] == code
