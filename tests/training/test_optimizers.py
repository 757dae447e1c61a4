"""Muon is held against torch's, and SOAP against eigenvectors and a known optimum."""

import copy

import pytest
import torch

from schnetpack_savenet import Muon, Soap
from schnetpack_savenet.training.soap import refined


def matrices(*shapes):
    return [(f"{n}.weight", torch.nn.Parameter(torch.zeros(x))) for n, x in enumerate(shapes)]


def skewed(size, decades):
    """Return a symmetric matrix whose eigenvalues fall from 1 over so many decades."""
    basis = torch.linalg.qr(torch.randn(size, size)).Q
    return basis * torch.logspace(0, -decades, size) @ basis.T


def test_muon_takes_the_steps_of_torchs():
    ours = [
        torch.nn.Parameter(torch.randn(shape)) for shape in [(32, 64), (64, 32), (32, 32), (9,)]
    ]
    start = [p.detach().clone() for p in ours]
    theirs = [torch.nn.Parameter(p.clone()) for p in start]
    optimizers = [
        Muon([(f"{n}.weight", p) for n, p in enumerate(ours)], 0.01, 0.1, momentum=0.95, steps=5),
        torch.optim.Muon(theirs[:3], 0.01, 0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[3:], 0.01, weight_decay=0),
    ]
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for a, b, before in zip(ours, theirs, start, strict=True):
        assert (a - b).norm() < 0.03 * (b - before).norm()  # torch's works in bfloat16


def test_the_state_of_another_optimiser_is_refused():
    named = matrices((32, 32))
    with pytest.raises(ValueError, match="another optimiser than Soap"):
        copy.deepcopy(Soap(named)).load_state_dict(Muon(named).state_dict())


def test_refined_bases_become_the_eigenvectors():
    torch.manual_seed(0)
    factors, bases = skewed(12, decades=4)[None], torch.eye(12)[None]
    for _ in range(40):
        bases, values, _ = refined(factors, bases)
    exact = torch.linalg.eigh(factors.double())
    torch.testing.assert_close(values, exact.eigenvalues.flip(1).float(), rtol=1e-4, atol=2e-6)
    overlaps = (bases.mT @ exact.eigenvectors.flip(2).float()).abs()
    torch.testing.assert_close(overlaps, torch.eye(12)[None], rtol=0, atol=1e-3)


def test_soap_fits_correlated_features_better_than_muon_and_adam():
    torch.manual_seed(0)
    left, right, optimum = skewed(32, 2), skewed(64, 2), 0.1 * torch.randn(32, 64)
    errors = {}
    for kind in (Soap, Muon, torch.optim.Adam):
        [(_, weight)] = named = matrices((32, 64))
        optimizer = kind(named, weight_decay=0)
        for step in range(300):
            optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / 300)
            optimizer.zero_grad()
            (left @ (weight - optimum) @ right @ torch.randn(64, 16)).square().sum().backward()
            optimizer.step()
        errors[kind] = (weight - optimum).norm()
    assert errors[Soap] < 0.5 * min(errors[Muon], errors[torch.optim.Adam])


@pytest.mark.parametrize("scale", [0, 1e-12, 1, 1e12])
def test_soap_stays_finite_on_gradients_of_rank_one_and_leaves_unused_matrices(scale):
    torch.manual_seed(0)
    (_, used), (_, unused) = named = matrices((320, 32), (320, 32))
    unused.data.fill_(1)
    optimizer = Soap(named, interval=1)
    used.grad = scale * torch.randn(320, 1) * torch.randn(32)
    for _ in range(60):
        optimizer.step()
    basis = optimizer.state[used]["rows_basis"]
    assert (basis.mT @ basis - torch.eye(320)).abs().max() < 1e-3
    assert used.isfinite().all() and used.any() == bool(scale) and (unused == 1).all()
