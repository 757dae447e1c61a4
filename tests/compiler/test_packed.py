"""The kernel for products with fixed weights is held against torch."""

import pytest
import torch
from torch import nn

from schnetpack_savenet.compiler import Pairs
from schnetpack_savenet.compiler.cpu.evaluator import Evaluator
from schnetpack_savenet.compiler.cpu.packed import PackedProduct, with_packed_weights
from schnetpack_savenet.compiler.potential import Potential


class Chain(nn.Module):
    """Its products go both ways, some add to a result, and the last fills no panel."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(32, 96), nn.Linear(32, 96)
        self.last = nn.Linear(96, 5)

    def forward(self, pairs, x):
        x = pairs.sum(pairs.at_sender(x) * pairs.distances[:, None].sin(), onto=x)
        return (self.last(self.first(x).sigmoid() * self.second(x)).sum(dim=1),)


@pytest.fixture(params=[1, 3])
def n_threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("n_threads")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_number_of_rows_gives_torchs_energies_and_forces(dtype, monkeypatch):
    monkeypatch.setattr("schnetpack_savenet.compiler.cpu.packed._suits_processor", lambda: True)
    torch.manual_seed(0)
    model = Chain().to(dtype).requires_grad_(False)
    potential = Potential(model.forward)
    for n_atoms in [*range(2, 14), 48, 49, 500]:
        positions = torch.rand(n_atoms, 3, dtype=dtype).requires_grad_()
        x, i = torch.randn(n_atoms, 32, dtype=dtype), torch.arange(n_atoms - 1)
        vectors = positions.diff(dim=0)
        both = torch.cat([i, i + 1]), torch.cat([i + 1, i]), torch.cat([vectors, -vectors])
        [energies] = model(Pairs(n_atoms, *both, 5.0), x)
        [gradient] = torch.autograd.grad(energies.sum(), positions)

        pairs = Pairs(n_atoms, i, i + 1, vectors.detach(), 5.0)
        job = potential.pass_for(pairs, [x], 2, 1, differentiate=True)
        shifts, structures = torch.zeros(len(i), 3), torch.zeros(n_atoms, dtype=torch.int64)
        evaluator = Evaluator(job, pairs, shifts.numpy(), structures.numpy(), [x])
        evaluator.positions[:] = positions.detach().numpy()
        evaluator.run()
        torch.testing.assert_close(torch.from_numpy(evaluator.results[0]), energies)
        torch.testing.assert_close(torch.from_numpy(evaluator.forces).to(dtype), -gradient)

    operators = [type(step.operator) for step in with_packed_weights(job).graph.steps]
    assert operators.count(PackedProduct) == 5
