"""SaVeNet's fused kernels are held against plain torch and against finite differences."""

import pytest
import schnetpack as spk
import torch
from ase.build import bulk
from models import CUTOFF, batch_of, cluster, randomize, rattled
from schnetpack import nn as snn

from schnetpack_savenet import SaVeNet
from schnetpack_savenet.compiler import cpu, stepwise
from schnetpack_savenet.compiler.graph import Extent, Product
from schnetpack_savenet.compiler.program import Program
from schnetpack_savenet.keys import PROGRESS


def network(n_channels=7, n_layers=3, dtype=torch.float64, **options):
    basis, envelope = snn.BesselRBF(8, CUTOFF), snn.CosineCutoff(CUTOFF)
    return randomize(SaVeNet(n_channels, n_layers, basis, envelope, **options)).to(dtype).train()


def energy(model, batch, weights=None):
    inputs = spk.atomistic.PairwiseDistances()(dict(batch))
    outputs = torch.func.functional_call(model, weights or {}, (inputs,))
    return sum(outputs[f"{kind}_representation"].sin().sum() for kind in ("scalar", "vector"))


def derivatives(model, batch, backend):
    """The energy, the forces, and the gradients of a loss of both: what training needs."""
    model.backend, positions = backend, batch["_positions"].requires_grad_()
    total = energy(model, batch)
    [slope] = torch.autograd.grad(total, positions, create_graph=True)
    leaves = [positions, *(each for each in model.parameters() if each.requires_grad)]
    loss = total + slope.square().sum().log1p()
    return [total, slope, *torch.autograd.grad(loss, leaves, materialize_grads=True)]


def assert_matches_definition(model, batch):
    for got, want in zip(*(derivatives(model, batch, b) for b in ("fused", "torch")), strict=True):
        assert (got - want).norm() <= 1e-10 * want.norm()


@pytest.fixture
def graphs(monkeypatch):
    """This lists the graphs that run in one call."""
    found, execute = [], cpu.execute
    monkeypatch.setattr(cpu, "execute", lambda *a: found.append(a[0]) or execute(*a))
    return found


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("sizes", [[1], [5, 1, 9], [27] * 4])
def test_matches_definition_to_second_order(sizes, noise):
    batch = batch_of([cluster(*each) for each in enumerate(sizes)])
    assert_matches_definition(network(), batch | ({PROGRESS: torch.zeros(())} if noise else {}))


@pytest.mark.parametrize("in_one_call", [True, False])
@pytest.mark.parametrize("n_channels", [7, 32])
def test_float32_matches_the_float64_definition_to_second_order(
    n_channels, in_one_call, monkeypatch
):
    """This is the path of production: the spline, both directions together, and training's loss."""
    if not in_one_call:
        monkeypatch.setattr(cpu, "execute", stepwise.execute)
    frames = [cluster(0, 20), cluster(1, 1), rattled(bulk("Cu", cubic=True))]
    model = network(n_channels)
    exact = derivatives(model, batch_of(frames), "torch")
    total, slope, curvature, *by_weights = (
        (got - want).norm() / want.norm().clamp(min=1e-30)
        for got, want in zip(
            derivatives(model.float(), batch_of(frames, torch.float32), "fused"), exact, strict=True
        )
    )
    assert max(total, slope) < 1e-5 and max(curvature, *by_weights) < 1e-4


def test_a_layer_takes_six_kernels_and_stores_no_channels_for_a_pair(graphs):
    for n_layers in (2, 3):
        energy(network(32, n_layers, torch.float32), batch_of([cluster(0, 6)], torch.float32))
    programs = [[x for x in graph.steps if isinstance(x.operator, Program)] for graph in graphs]
    assert len(programs[1]) - len(programs[0]) <= 6
    sizes = [value.size for step in graphs[1].steps for value in step.outputs]
    assert sum(size.factor for size in sizes if size.extent is Extent.PAIRS) <= 15


@pytest.mark.parametrize(
    "options", [{"chiral": True}, {"frame": "centroid"}, {"moments": True, "max_degree": 4}]
)
def test_other_frames_and_the_moment(options):
    assert_matches_definition(network(**options), batch_of([cluster(0, 6), cluster(1, 3)]))


def test_an_atom_that_sees_its_own_images():
    assert_matches_definition(network(), batch_of([rattled(bulk("Cu").repeat((3, 1, 1)))]))


@pytest.mark.parametrize("frozen", ["layers.0", "layers.2", "bias", "filter", "."])
def test_any_weights_may_be_frozen(frozen):
    model = network()
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(frozen not in name)
    assert_matches_definition(model, batch_of([cluster(0, 6)]))


@pytest.mark.parametrize("n_threads", [3, 4, 6])
def test_any_number_of_threads(n_threads, set_threads):
    set_threads(n_threads)
    assert_matches_definition(network(40, 2), batch_of([cluster(n, 25) for n in range(25)]))
    assert torch.get_num_threads() == n_threads


@pytest.mark.parametrize("n_threads", [1, 3])
def test_without_mkl_and_openmp_it_is_still_one_call(n_threads, graphs, set_threads, as_on_a_mac):
    set_threads(n_threads)
    assert_matches_definition(network(40, 2), batch_of([cluster(n, 25) for n in range(25)]))
    assert graphs


def test_finite_differences():
    model, batch = network(n_layers=2), batch_of([cluster(0, 4)])
    names, weights = zip(*model.layers.named_parameters("layers"), strict=True)

    def function(positions, *values):
        return energy(
            model, batch | {"_positions": positions}, dict(zip(names, values, strict=True))
        )

    inputs = batch["_positions"].requires_grad_(), *weights
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(function, inputs, fast_mode=True)


@pytest.mark.parametrize("named", [False, True])
def test_backward_fills_the_gradients_of_the_weights(named):
    model, batch = network(backend="torch"), batch_of([cluster(0, 6)])
    weights = list(model.layers.parameters())
    expected = torch.autograd.grad(energy(model, batch), weights)
    model.backend = "fused"
    energy(model, batch).backward(inputs=weights if named else None)
    torch.testing.assert_close([each.grad for each in weights], list(expected))


def test_the_pass_for_the_forces_leaves_out_the_weights(graphs):
    model, batch = network(), batch_of([cluster(0, 6)])
    positions = batch["_positions"].requires_grad_()
    torch.autograd.grad(energy(model, batch), positions, create_graph=True)
    products = [step.operator for step in graphs[1].steps if isinstance(step.operator, Product)]
    assert {product.out for product in products} == {"ri"}


def test_graphs_that_are_alive_together_do_not_share_memory():
    model = network(40, 2).requires_grad_(False)
    batches = [batch_of([cluster(n + k, 25) for n in range(4)]) for k in (0, 4)]
    positions = [batch["_positions"].requires_grad_() for batch in batches]
    alone = [derivatives(model, batch, "fused")[1] for batch in batches]
    totals = [energy(model, batch) for batch in batches]
    for number in (0, 1, 0):
        [slope] = torch.autograd.grad(totals[number], positions[number], retain_graph=True)
        assert torch.equal(slope, alone[number])


def test_a_weight_that_changes_before_the_backward_pass_is_noticed():
    model = network()
    total = energy(model, batch_of([cluster(0, 6)]))
    with torch.no_grad():
        model.layers[1].mix.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_weights_that_do_not_fit_are_refused():
    model, batch = network(backend="fused"), batch_of([cluster(0, 6)])
    model.layers[1].mix.float()
    with pytest.raises(ValueError, match=r"got \(7, 7\) of torch.float32"):
        energy(model, batch)
    for shape in [(7, 8), (6, 7)]:
        model.layers[1].mix = torch.nn.Linear(*shape, dtype=torch.float64)
        with pytest.raises(ValueError, match="cannot be traced"):
            energy(model, batch)
