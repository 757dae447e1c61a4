"""Steps on tensors that have no values. They cannot make the host wait, and name every kernel."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import hydra
import pytest
import torch
from ase.build import bulk
from compiling import compile_for
from conftest import configure
from models import batch_of, rattled
from schnetpack.nn import BesselRBF
from toys import Problem

from schnetpack_savenet import ForceHead, Muon, Soap, Target
from schnetpack_savenet.compiler import spline
from schnetpack_savenet.compiler.gpu import checked, launch
from schnetpack_savenet.inference.structures import cast_batch
from schnetpack_savenet.keys import PROGRESS
from schnetpack_savenet.training.comparison import Comparison
from schnetpack_savenet.training.losses import Losses

pytest.importorskip("triton")


@pytest.fixture
def kernels(monkeypatch):
    """Those that get launched."""
    seen = {}

    def note(kernel, grid, arguments, device):
        assert all(name in arguments for name in kernel.parameters)
        seen[kernel.source] = kernel

    monkeypatch.setattr(launch, "launch", note)
    monkeypatch.setattr(checked, "_check", lambda *_: None)
    return seen


def train_on_meta(names, noise, moments=False):
    """SaVeNet-B, from a batch on the host to the optimiser's step. The stress has a gap."""
    config = configure(
        "experiment=forcefield",
        "model/representation=savenet",
        "model/representation/radial_basis=graded",
        "model.representation.backend=triton",
        f"+model.representation.moments={moments}",
    )
    model = hydra.utils.instantiate(config.model).to("meta")
    model.output_modules[2] = ForceHead(stress=True) if "forces" in names else torch.nn.Identity()
    model.collect_derivatives()
    model.collect_outputs()
    batch = batch_of([rattled("H2O"), rattled(bulk("Cu"))], cutoff=5.0)
    shapes = {"energy": (2,), "forces": (4, 3), "stress": (2, 3, 3), "dipole_moment": (2, 3)}
    batch |= {name: torch.ones(shapes[name]).double() for name in names}
    batch |= {PROGRESS: torch.zeros(())} if noise else {}
    comparison = Comparison({name: name for name in names}, {"stress"})
    batch = {key: value.to("meta") for key, value in comparison.select(batch).items()}

    losses = Losses.of(map(Target, names), *comparison(model, batch, as_served=False))
    losses.sums()
    sum(losses.means).backward(inputs=list(model.parameters()))
    torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
    return model, batch


def test_a_training_step_never_reads_a_value(kernels):
    model, _ = train_on_meta(["energy", "forces", "stress", "dipole_moment"], noise=True)
    hidden = [
        (name, p) for name, p in model.named_parameters() if "mix" in name and p.numel() > 999
    ]
    Muon(hidden).step()
    Soap(hidden).step()
    assert all(p.grad.is_meta for _, p in hidden)
    assert len(kernels) > 10


def test_a_basis_on_a_gpu_is_read_only_after_it_changed(monkeypatch):
    basis, device = BesselRBF(8, 5.0), torch.device("meta")
    first = spline.spline_of(basis, 5.0, device)
    with monkeypatch.context() as patch:
        patch.setattr(basis.freqs, "tolist", None, raising=False)
        assert spline.spline_of(basis, 5.0, device) is first
    basis.freqs *= 2
    assert spline.spline_of(basis, 5.0, device).n_intervals > first.n_intervals


def test_every_kernel_compiles_for_ampere_and_hopper(kernels, monkeypatch):
    for noise in (False, True):
        train_on_meta(["energy", "dipole_moment"], noise)
        model, batch = train_on_meta(["energy", "forces", "stress"], noise)
    model.requires_grad_(False).eval()(cast_batch(batch, torch.float32))  # as in MD
    train_on_meta(["energy", "forces"], noise=False, moments=True)
    Problem(5, 13, 7).derivatives("triton", "cpu", torch.float64)

    monkeypatch.delenv("TRITON_INTERPRET", raising=False)  # it is read when Triton is imported
    jobs = [(kernel, capability) for kernel in kernels.values() for capability in (80, 90)]
    workers = min(8, multiprocessing.cpu_count())
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for (_, capability), code in zip(jobs, pool.map(compile_for, jobs), strict=True):
            assert code["cubin"] and f".target sm_{capability}" in code["ptx"]
            assert "tt.atomic" not in code["ttir"]
            assert not re.search(r"arith\.(muli|addi) .*i32>? loc", code["ttir"])
