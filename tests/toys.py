"""These small models use everything that the compiler offers. It knows none of them."""

import copy

import torch
from schnetpack import nn as snn
from torch import nn

from schnetpack_savenet.compiler import Compiled, OnPairs, Pairs

CUTOFF = 5.0


class Toy(nn.Module):
    """This passes scalars and vectors once, with geometry before that and a head after it."""

    def __init__(self, n_channels):
        super().__init__()
        self.basis, self.envelope = snn.BesselRBF(8, CUTOFF), snn.CosineCutoff(CUTOFF)
        self.filter = nn.Linear(8, 2 * n_channels, bias=False)
        self.axes = nn.Linear(2, n_channels, bias=False)
        self.mix = nn.Linear(n_channels, n_channels, bias=False)
        self.head = nn.Sequential(nn.Linear(2 * n_channels, 5), nn.SiLU(), nn.Linear(5, 1))
        self.gain = nn.Parameter(torch.randn(n_channels))
        self.register_buffer("scale", torch.tensor(0.7))
        self.compiled = Compiled(self.forward)

    def forward(self, pairs, s, v, drift):
        envelope = pairs.evaluate(self.envelope)[:, None]
        count = pairs.sum(envelope)
        unit = pairs.vectors / pairs.distances[:, None]
        axes = self.axes(torch.stack([unit, drift / (1 + pairs.at_receiver(count))], dim=2))
        a, b = self.filter(pairs.expand(self.basis) * envelope).chunk(2, dim=1)
        v = pairs.sum((axes + pairs.at_sender(v)) * b[:, None], onto=v)
        s = s - pairs.sum(a * pairs.at_sender(s) * pairs.at_receiver(s).sin())
        lengths = (self.mix(v).square().sum(dim=1) + 0.1).sqrt()
        energy = self.head(torch.cat([(s * self.gain).sigmoid(), lengths], dim=1)).squeeze(1)
        return self.scale * energy * (-count[:, 0]).exp().clamp(min=0.01), v


class Problem:
    """This is a `Toy` with random inputs. Some are strided, and some pairs are past the cutoff."""

    def __init__(self, n_atoms, n_pairs, n_channels, both_ways=False):
        torch.manual_seed(0)
        self.model, self.both_ways = Toy(n_channels), both_ways
        self.i, self.j = torch.randint(n_atoms, (2, n_pairs))
        lengths = CUTOFF * (0.2 + 0.75 * torch.rand(n_pairs, 1))
        lengths[5::6] = 1.1 * CUTOFF
        self.inputs = [
            lengths * nn.functional.normalize(torch.randn(n_pairs, 3)),
            torch.randn(n_atoms, 2 * n_channels)[:, ::2],
            torch.randn(n_atoms, n_channels, 3).transpose(1, 2),
            torch.randn(n_pairs, 3),
        ]

    def run(self, model, backend, vectors, s, v, drift):
        i, j = self.i.to(s.device), self.j.to(s.device)
        if self.both_ways:
            i, j = torch.cat([i, j]), torch.cat([j, i])
            vectors, drift = torch.cat([vectors, -vectors]), torch.cat([drift, -drift])
        pairs = Pairs(len(s), i, j, vectors, CUTOFF, gradients_are_summed=True)
        return model.compiled(pairs, s, v, OnPairs(drift, is_odd=True), backend=backend)

    def leaves(self, device="cpu", dtype=torch.float64):
        return [each.detach().to(device, dtype).requires_grad_() for each in self.inputs]

    def derivatives(self, backend, device="cpu", dtype=torch.float64):
        """Return the results, their gradients, and the gradients of a function of those."""
        model, inputs = copy.deepcopy(self.model).to(device, dtype), self.leaves(device, dtype)
        outputs, leaves = self.run(model, backend, *inputs), [*inputs, *model.parameters()]
        first = torch.autograd.grad(_squares(outputs), leaves, create_graph=True)
        second = torch.autograd.grad(_squares(first), leaves, materialize_grads=True)
        return [each.detach().cpu().double() for each in (*outputs, *first, *second)]

    def assert_matches_torch(self, backend, device="cpu", dtype=torch.float64):
        tolerance = 1e-11 if dtype == torch.float64 else 1e-4
        results = self.derivatives(backend, device, dtype), self.derivatives("torch")
        for number, (got, want) in enumerate(zip(*results, strict=True)):
            assert got.shape == want.shape
            assert (got - want).norm() <= tolerance * want.norm(), number


def _squares(tensors):
    return sum(each.square().sum() for each in tensors)
