"""The representation against a direct loop over the paper's equations."""

import hydra
import numpy as np
import pytest
import schnetpack as spk
import torch
from ase.build import bulk
from conftest import configure
from models import CUTOFF, batch_of, cluster, randomize, rattled
from schnetpack import nn as snn
from scipy.special import eval_legendre

from schnetpack_savenet import GradedRBF, SaVeNet
from schnetpack_savenet.keys import PROGRESS
from schnetpack_savenet.savenet.layer import Layer

BACKENDS = ["fused", "torch"]


def savenet(n_channels=8, n_layers=2, basis=None, cutoff=CUTOFF, **options):
    torch.manual_seed(3)
    basis = basis or snn.BesselRBF(8, cutoff)
    return SaVeNet(n_channels, n_layers, basis, snn.CosineCutoff(cutoff), **options)


def represent(model, frames, dtype=torch.float64, **more):
    inputs = model(spk.atomistic.PairwiseDistances()(batch_of(frames, dtype) | more))
    return inputs["scalar_representation"], inputs["vector_representation"]


def by_the_equations(model, atoms, gamma):
    w = {name: value.numpy() for name, value in model.state_dict().items()}
    c, n = atoms.positions, len(atoms)

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    def mlp(name, x):
        h = w[f"{name}.hidden.weight"] @ x + w[f"{name}.hidden.bias"]
        return w[f"{name}.out.weight"] @ (h * sigmoid(h)) + w[f"{name}.out.bias"]

    def envelope(r):
        return 0.5 * (np.cos(np.pi * r / CUTOFF) + 1) * (r < CUTOFF)

    s = w["embedding.weight"][atoms.numbers]
    theta, phi = (w[f"direction_noise.{name}"][atoms.numbers] for name in ("polar", "azimuth"))
    v = gamma * np.stack(  # Eq. 2
        [np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)], axis=1
    )
    if model.spectrum is not None:  # by the addition theorem, where the model has harmonics
        spectra = []
        for i in range(n):
            others = np.delete(np.arange(n), i)
            r = np.linalg.norm(c[others] - c[i], axis=1, keepdims=True)
            basis = np.sin(w["radial_basis.freqs"] * r) / r * envelope(r)
            phi = s[others] @ w["spectrum.message.weight"].T + w["spectrum.message.bias"]
            weights = np.split(phi * (basis @ w["spectrum.filter.weight"].T), 4, axis=1)
            cosines = (c[others] - c[i]) / r @ ((c[others] - c[i]) / r).T
            mixed = [each @ w[f"spectrum.mixes.{k}.weight"].T for k, each in enumerate(weights)]
            squares = [
                np.einsum("jc,jk,kc->c", each, eval_legendre(degree, cosines), each)
                for degree, each in enumerate(mixed, 3)
            ]
            spectra.append(np.sqrt(np.concatenate(squares) + model.spectrum.epsilon))
        s = s + np.array(spectra) @ w["spectrum.out.weight"].T
    for layer in (f"layers.{k}" for k in range(model.n_interactions)):
        new_s, new_v = s.copy(), v.copy()
        has_moment = f"{layer}.mix_moment.weight" in w
        moment, n_terms = np.zeros((n, 3, 3, s.shape[1])), 4 if has_moment else 3
        for i in range(n):
            weights = envelope(np.linalg.norm(c - c[i], axis=1))
            m = c.mean(axis=0) if model.frame == "centroid" else weights @ c / weights.sum()
            for j in set(range(n)) - {i}:
                r = np.linalg.norm(c[i] - c[j])
                d, t = (c[i] - c[j]) / r, np.cross(c[i] - m, c[j] - m)  # Eq. 1
                beta = [d, t, np.cross(d, t)] if model.chiral else [d, np.cross(d, t)]
                basis = np.sin(w["radial_basis.freqs"] * r) / r * envelope(r)
                eta_s, eta_d, eta_r, *eta_t = np.split(w[f"{layer}.filter.weight"] @ basis, n_terms)
                phi_s, phi_d, phi_v, *phi_t = np.split(mlp(f"{layer}.message", s[j]), n_terms)
                if has_moment:  # as a matrix, where the model has five harmonics
                    traceless = np.sqrt(3) * (np.outer(d, d) - np.eye(3) / 3)
                    moment[i] += traceless[:, :, None] * phi_t[0] * eta_t[0]
                phi_b = (w["frame_map.weight"] @ np.array(beta)).T
                new_s[i] += phi_s * eta_s  # Eq. 4 and 5
                new_v[i] += phi_b * phi_d * eta_d + v[j] * phi_v * eta_r / np.sqrt(3)
        s, v = new_s, new_v
        for i in range(n):  # Eq. 6
            u = v[i] @ w[f"{layer}.mix.weight"].T
            if has_moment:
                bound = model.layers[0].bound
                u /= np.sqrt(1 + (u**2).sum(axis=0) / bound**2)
            norm = np.sqrt((u**2).sum(axis=0) + model.layers[0].epsilon)
            invariants = [s[i], norm]
            if has_moment:
                t = moment[i] @ w[f"{layer}.mix_moment.weight"].T
                partner = v[i] @ w[f"{layer}.mix_partner.weight"].T
                t /= np.sqrt(1 + (t**2).sum(axis=(0, 1)) / 2 / bound**2)
                partner /= np.sqrt(1 + (partner**2).sum(axis=0) / bound**2)
                size = np.sqrt((t**2).sum(axis=(0, 1)) / 2 + model.layers[0].epsilon)
                cubic = np.einsum("ac,abc,bc->c", u, t, partner)
                invariants += [size, (u * partner).sum(axis=0), cubic]
            a, g, *g_t = np.split(mlp(f"{layer}.gates", np.concatenate(invariants)), n_terms - 1)
            if has_moment:
                g, g_t = (2 * bound * np.tanh(each / (2 * bound)) for each in (g, g_t[0]))
                v[i] += g_t * np.einsum("abc,bc->ac", t, partner)
            if f"{layer}.activation_bias" in w:
                u = u * sigmoid(norm + w[f"{layer}.activation_bias"])  # Eq. 3
            s[i] += a
            v[i] += g * u
    return s, v


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"frame": "centroid", "chiral": True},
        {"chiral": True, "vector_activation": False},
        {"norm_epsilon": 1.0},
        {"moments": True},
        {"moments": True, "max_degree": 6, "feature_bound": 3},
    ],
)
@pytest.mark.parametrize("gamma", [0.0, 0.3])
def test_follows_the_papers_equations(backend, options, gamma):
    model = randomize(savenet(backend=backend, direction_noise=0.6, **options)).double()
    model.train(gamma > 0)
    atoms = cluster(0, 12)
    # Among enough others for the first layer to work by element.
    frames = [atoms, *(cluster(seed, 20) for seed in range(5))]
    got = represent(model, frames, **{PROGRESS: torch.tensor(0.125).double()})
    for actual, expected in zip(got, by_the_equations(model, atoms, gamma), strict=True):
        np.testing.assert_allclose(actual[:12].detach(), expected, atol=1e-11)


@pytest.mark.parametrize(
    "basis",
    [
        snn.BesselRBF(20, 5.0),
        GradedRBF(12, 5.0),
        snn.GaussianRBF(20, 5.0),
        snn.GaussianRBF(20, 5.0, trainable=True),
    ],
)
def test_size_b_in_float32_agrees_with_the_float64_definition(basis):
    frames = [rattled("C6H6"), rattled("trans-butane"), rattled(bulk("C", cubic=True))]
    results = []
    for backend, dtype in [("fused", torch.float32), ("torch", torch.float64)]:
        model = savenet(128, 8, basis, 5.0, backend=backend).to(dtype).eval()
        batch = batch_of(frames, dtype, 5.0)
        positions = batch["_positions"].requires_grad_()
        inputs = model(spk.atomistic.PairwiseDistances()(batch))
        s, v = inputs["scalar_representation"], inputs["vector_representation"]
        weights = [p for name, p in model.named_parameters() if "noise" not in name]
        grads = torch.autograd.grad(s.square().sum() + v.square().sum(), [positions, *weights])
        results.append([s, v, *grads])
    for got, want in zip(*results, strict=True):
        assert (got - want).norm() < 1e-5 * want.norm()


@pytest.mark.parametrize(("name", "count"), [("savenet", 1.37e6), ("savenet_large", 7.72e6)])
def test_sizes_are_the_papers(name, count):
    model = hydra.utils.instantiate(
        configure("experiment=qm9", f"model/representation={name}").model
    )
    assert sum(p.numel() for p in model.parameters()) == pytest.approx(count, rel=0.05)


def test_direction_noise_ends_after_a_quarter_and_never_acts_in_eval_mode():
    noise = savenet(direction_noise=0.5).direction_noise
    numbers = torch.tensor([1, 6])
    for progress, length in [(0, 0.5), (0.125, 0.25), (0.25, 0.0), (0.9, 0.0)]:
        lengths = noise(numbers, torch.tensor(progress)).norm(dim=1)
        torch.testing.assert_close(lengths, torch.full((2, 8), length))
    assert noise(numbers, None) is None
    assert noise.eval()(numbers, torch.zeros(())) is None


@pytest.mark.parametrize("backend", BACKENDS)
def test_autocast_narrows_only_the_matrix_products(backend):
    """With those made exact, geometry, filters and sums must give the results of float32."""
    model = savenet(n_layers=1, backend=backend)
    layer, atoms = model.layers[0], rattled("CH3CH2OH")
    for linear in (layer.message.out, layer.gates.out):
        linear.weight.data.zero_()
        linear.bias.data.fill_(0.5)
    layer.mix.weight.data.zero_()
    exact = represent(model, [atoms], torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = represent(model, [atoms], torch.float32)
    torch.testing.assert_close(mixed, exact)


@pytest.mark.parametrize("backend", BACKENDS)
def test_dropout_drops_whole_vectors(backend):
    """With the same mask, it then commutes with a rotation."""
    model = savenet(vector_dropout=0.5, backend=backend).double()
    atoms, turned = rattled("CH3CH2OH"), rattled("CH3CH2OH")
    turned.rotate(40, (1, 2, 3))
    norms = []
    for seed, frame in [(0, atoms), (0, turned), (1, atoms)]:
        torch.manual_seed(seed)
        norms.append(represent(model, [frame])[1].norm(dim=1))
    torch.testing.assert_close(norms[0], norms[1])
    assert not torch.allclose(norms[0], norms[2])


def test_works_with_schnetpacks_embeddings_and_heads():
    electronic = snn.ElectronicEmbedding("total_charge", 8, is_charged=True)
    nuclear = snn.NuclearEmbedding(101, 8, zero_init=False)
    heads = [
        spk.atomistic.Atomwise(8, output_key="energy"),
        spk.atomistic.DipoleMoment(8, use_vector_representation=True),
        spk.atomistic.Polarizability(8),
        spk.atomistic.Forces(),
    ]
    representation = savenet(nuclear_embedding=nuclear, electronic_embeddings=[electronic])
    model = spk.model.NeuralNetworkPotential(
        representation, [spk.atomistic.PairwiseDistances()], heads
    )
    randomize(model)
    batch = batch_of([rattled("H2O")] * 2, torch.float32) | {"total_charge": torch.tensor([0, 1.0])}
    fused = model(dict(batch))
    representation.backend = "torch"
    torch.testing.assert_close(fused, model(dict(batch)), rtol=1e-4, atol=1e-5)
    assert fused["energy"][0] != fused["energy"][1]


def test_refusals_name_their_cause():
    with pytest.raises(ValueError, match="periodic"):
        represent(savenet(frame="centroid").double(), [bulk("Cu")])
    with pytest.raises(ValueError, match="frame is 'global'"):
        savenet(frame="global")
    with pytest.raises(ValueError, match=r"use fused kernels: there are none for torch\.bfloat16"):
        represent(savenet(backend="fused").bfloat16(), [rattled("H2O")], torch.bfloat16)


@pytest.mark.parametrize("backend", ["torch", "auto"])
def test_a_hook_on_a_layer_fires_and_can_change_its_result(backend):
    model, frames, seen = savenet(backend=backend).double(), [cluster(0, 20)] * 6, []
    before = represent(model, frames)
    doubling = model.layers[1].register_forward_hook(lambda _, __, out: (2 * out[0], out[1]))
    model.layers[0].message.register_forward_hook(lambda _, x, __: seen.append(len(x[0])))
    torch.testing.assert_close(represent(model, frames), (2 * before[0], before[1]))
    assert seen == [120]
    doubling.remove()
    torch.testing.assert_close(represent(model, frames), before)


def test_a_hook_on_the_embedding_sees_each_atom_once():
    model, seen = savenet().double(), []
    model.embedding.register_forward_hook(lambda _, __, out: seen.append(len(out)))
    represent(model, [cluster(0, 20)] * 6)
    assert seen == [120]


def test_kernels_that_were_asked_for_refuse_to_skip_a_hook():
    model = savenet(backend="fused").double()
    represent(model, [cluster(0, 3)])
    model.layers[1].gates.register_full_backward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="would skip a hook"):
        represent(model, [cluster(0, 3)])


@pytest.mark.parametrize("backend", ["torch", "auto"])
def test_torch_func_transforms_it(backend):
    model, batch = savenet(backend=backend).double(), batch_of([cluster(0, 4)])

    def energy(positions):
        inputs = spk.atomistic.PairwiseDistances()(batch | {"_positions": positions})
        return model(inputs)["scalar_representation"].sum()

    positions = batch["_positions"]
    hessian, moved = torch.func.hessian(energy)(positions), torch.stack([positions, 2 * positions])
    torch.testing.assert_close(torch.func.vmap(energy)(moved)[1], energy(2 * positions))
    model.backend = "fused"
    torch.testing.assert_close(hessian, torch.autograd.functional.hessian(energy, positions))


def test_a_new_term_in_a_layer_reaches_the_kernels():
    class WithProjection(Layer):
        """Its scalars also get each neighbour's vectors, projected on the pair's direction."""

        def interact(self, s, v, phis, etas, geometry):
            pairs = geometry.pairs
            projection = (pairs.at_sender(v) * geometry.phi_b).sum(dim=1)
            s, v = super().interact(s, v, phis, etas, geometry)
            return pairs.sum(projection * etas[0], onto=s), v

    model, frames = savenet(backend="fused").double(), [cluster(0, 9)]
    before = represent(model, frames)
    changed = WithProjection(8, 8, True, 0.0, 1e-4).double()
    changed.load_state_dict(model.layers[1].state_dict())
    model.layers[1] = changed
    fused = represent(model, frames)
    model.backend = "torch"
    torch.testing.assert_close(fused, represent(model, frames))
    assert not torch.allclose(fused[0], before[0])


def test_with_moments_the_scalars_cannot_explode_with_the_vectors():
    def size_of_scalars(length):
        model = (
            randomize(savenet(n_layers=3, moments=True, direction_noise=length)).double().train()
        )
        scalars, _ = represent(model, [cluster(0, 12)], **{PROGRESS: torch.tensor(0.0).double()})
        return scalars.norm().item()

    assert size_of_scalars(1e6) == pytest.approx(size_of_scalars(1e3), rel=0.01)
