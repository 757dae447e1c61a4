"""The fused operators against their definition and against finite differences."""

import subprocess
import sys

import pytest
import torch
from schnetpack import nn as snn

from schnetpack_savenet.ops import cpu, definition, fused, spline
from schnetpack_savenet.ops.cpu import threads
from schnetpack_savenet.ops.pairs import mirrored
from schnetpack_savenet.ops.program import Operand, Output, Place, trace

CUTOFF, N_RBF = 5.0, 8


def problem(n_pairs, n_channels, n_atoms=5, n_frame=2, both_ways=False):
    """Indices, and the differentiable inputs of `layer`; `x` and `v` are strided."""
    i, j = torch.randint(n_atoms, (2, n_pairs))
    if both_ways:
        i, j = torch.cat([i, j]), torch.cat([j, i])

    def random(*shape):
        return torch.randn(shape, dtype=torch.float64)

    values = [
        0.8 + 4 * torch.rand(n_pairs, dtype=torch.float64),
        random(len(i), 3, n_frame),
        random(n_channels, n_frame),
        random(n_atoms, n_channels),
        random(n_atoms, n_channels, 3).transpose(1, 2),
        random(n_atoms, 6 * n_channels)[:, ::2],
        0.1 * random(3 * n_channels, N_RBF),  # larger ones saturate the sigmoid
        random(n_channels),
    ]
    return (n_atoms, i, j), [value.float().double().requires_grad_() for value in values]


def layer(backend, indices, distances, frame, mix, s, v, x, weight, bias):
    """Every operator once."""
    both_ways = len(distances) < len(frame)
    distances = distances.repeat(2) if both_ways else distances
    pairs = (*indices, distances, snn.cosine_cutoff(distances, CUTOFF), frame, mix)
    basis = snn.BesselRBF(N_RBF, CUTOFF).to(s.dtype)
    if backend is fused:
        ops = fused.Operators(*pairs, basis, 1e-4, CUTOFF, both_ways)
    else:
        ops = definition.Operators(*pairs, basis, 1e-4)
    s, u = ops.interact(s, v, x, weight)
    gates, s, u = ops.invariants(s, u)
    return ops.update(s, v, u, gates, bias)


def derivatives(backend, indices, inputs):
    """Values, gradients, and the gradients of a function of those."""
    outputs = layer(backend, indices, *inputs)
    first = torch.autograd.grad(sum(o.square().sum() for o in outputs), inputs, create_graph=True)
    total = sum(grad.square().sum() for grad in first)
    return [*outputs, *first, *torch.autograd.grad(total, inputs, materialize_grads=True)]


def assert_matches_definition(indices, inputs, dtype, tolerance):
    expected = derivatives(definition, indices, inputs)
    actual = derivatives(fused, indices, [x.detach().to(dtype).requires_grad_() for x in inputs])
    curvature = len(expected) - len(inputs)  # by the distances: the spline's least exact part
    for number, (got, want) in enumerate(zip(actual, expected, strict=True)):
        assert got.shape == want.shape
        assert (got - want).norm() <= tolerance * (5 if number == curvature else 1) * want.norm()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
@pytest.mark.parametrize("both_ways", [False, True])
@pytest.mark.parametrize(("n_pairs", "n_channels"), [(0, 7), (1, 7), (13, 7), (700, 32)])
def test_matches_definition_to_second_order(n_pairs, n_channels, both_ways, dtype, tolerance):
    indices, inputs = problem(n_pairs, n_channels, 5 + n_pairs // 10, both_ways=both_ways)
    assert_matches_definition(indices, inputs, dtype, tolerance)


@pytest.mark.parametrize("both_ways", [False, True])
def test_finite_differences(both_ways):
    indices, inputs = problem(6, 7, both_ways=both_ways)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda *x: layer(fused, indices, *x), inputs, fast_mode=True)


@pytest.mark.parametrize("openmp", [True, False])
@pytest.mark.parametrize("n_threads", [1, 3, 8])
def test_any_number_of_threads(n_threads, openmp, monkeypatch):
    if not openmp:
        monkeypatch.setattr(threads, "_openmp_parallel", lambda: None)
    before = torch.get_num_threads()
    torch.set_num_threads(n_threads)
    try:
        assert_matches_definition(*problem(2500, 32, 90, both_ways=True), torch.float64, 1e-12)
    finally:
        torch.set_num_threads(before)


def test_a_pass_computes_only_the_gradients_that_it_uses(monkeypatch):
    indices, inputs = problem(13, 7)
    expected = derivatives(definition, indices, inputs)[2:]
    written, run = [], cpu.run

    def recording(program, *arguments):
        written.extend(output.operand.place for output in program.outputs)
        return run(program, *arguments)

    monkeypatch.setattr(cpu, "run", recording)
    for number, unused in [(0, Place.TABLE), (6, Place.PAIR)]:  # distances, filter weights
        total = sum(each.square().sum() for each in layer(fused, indices, *inputs))
        written.clear()
        torch.testing.assert_close(torch.autograd.grad(total, inputs[number])[0], expected[number])
        assert Place.ENDS in written and unused not in written


def test_nothing_with_channels_is_stored_per_pair():
    indices, inputs = problem(1000, 32, both_ways=True)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        layer(fused, indices, *inputs)
    assert 0 < max(sizes) < 1000 * 32


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-6), (torch.float64, 1e-14)])
def test_sigmoid_over_its_whole_range(dtype, tolerance):
    operand = Operand(Place.ATOM, 1)
    program = trace(lambda z: [Output(operand, (z[0].sigmoid(),))], operand)
    z = torch.cat([torch.linspace(-45, 45, 997), torch.tensor([torch.inf, 60, torch.nan])]).to(
        dtype
    )
    [got] = cpu.run(program, cpu.over_atoms(125, 8), [z.shape], [z])
    torch.testing.assert_close(got, z.sigmoid(), rtol=tolerance, atol=0, equal_nan=True)


def test_bad_indices_and_shapes_are_refused():
    (n_atoms, i, j), inputs = problem(13, 7)
    with pytest.raises(IndexError, match="idx_j runs from"):
        layer(fused, (n_atoms, i, j + n_atoms), *inputs)
    inputs[5] = inputs[5][:-1]
    with pytest.raises(ValueError, match=r"got \(4, 21\).*expected 105 values"):
        layer(fused, (n_atoms, i, j), *inputs)


def test_only_lists_with_every_reverse_are_mirrored():
    r_ij = torch.randn(4, 3)
    assert mirrored(torch.tensor([0, 1, 2, 1]), torch.tensor([1, 0, 1, 2]), r_ij) is not None
    assert mirrored(torch.tensor([0, 1, 2, 3]), torch.tensor([1, 2, 0, 1]), r_ij) is None
    assert mirrored(torch.tensor([0, 0]), torch.tensor([0, 0]), r_ij[:1].repeat(2, 1)) is None


def test_spline_follows_its_basis_or_stands_aside():
    basis = snn.GaussianRBF(20, CUTOFF)
    before = spline.spline_of(basis, CUTOFF)
    basis.widths *= 0.5
    after = spline.spline_of(basis, CUTOFF)
    assert after.n_intervals > before.n_intervals

    distances = torch.linspace(0.5, CUTOFF, 1001)
    rows, weights = spline.locate(distances, torch.ones(1001), CUTOFF, after.n_intervals)
    table = after.coefficients[rows[:, None] + torch.arange(spline.SPAN)]
    torch.testing.assert_close((weights[..., None] * table).sum(1), basis(distances))
    assert spline.spline_of(snn.GaussianRBF(20, CUTOFF, trainable=True), CUTOFF) is None
    assert spline.spline_of(snn.GaussianRBF(200, CUTOFF), CUTOFF) is None


def test_compiled_kernels_are_cached_and_damaged_ones_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("SAVENET_CACHE", str(tmp_path))
    script = (
        "import torch; from schnetpack_savenet.ops.spline import locate;"
        "assert abs(locate(torch.ones(1), torch.ones(1), 5.0, 64)[1].sum() - 1) < 1e-6"
    )

    def run():
        subprocess.run([sys.executable, "-c", script], check=True)
        [path] = (tmp_path / "kernels").iterdir()
        return path, path.stat().st_ino, path.read_bytes()

    path, _, code = first = run()
    assert run() == first
    path.write_bytes(code[:-50])
    assert run()[2] == code
