"""CCN against the literal algorithm, and its symmetries."""

import literal_ccn as literal
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from hypothesis import given
from hypothesis import strategies as st
from models import batch_of, randomize, rattled
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import shortest_path

from schnetpack_savenet import CCN, from_smiles
from schnetpack_savenet.ccn.batch import Fields
from schnetpack_savenet.ccn.contractions import BY_ORDER, CONTRACTIONS
from schnetpack_savenet.compiler import sparse
from schnetpack_savenet.io import bonds as bonding

seeds = st.integers(0, 10**6)


def random_graph(seed, n_atoms=8):
    """With rings of three, and often in several pieces."""
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((n_atoms, n_atoms)) < 2.2 / n_atoms, 1)
    atoms = Atoms(rng.choice([6, 7, 8], n_atoms), 2 * rng.normal(size=(n_atoms, 3)))
    return bonding.with_bonds(atoms, np.argwhere(upper), np.zeros(n_atoms)), 1.0 * (upper | upper.T)


def inputs_of(*frames):
    stated = [bonding.stated_bonds(atoms) for atoms in frames]
    arrays = {key: np.concatenate([each[key] for each in stated]) for key in stated[0]}
    arrays["_atomic_numbers"] = np.concatenate([atoms.numbers for atoms in frames])
    arrays["_positions"] = np.concatenate([atoms.positions for atoms in frames])
    arrays["_n_atoms"] = np.array([len(atoms) for atoms in frames])
    return {key: torch.from_numpy(value) for key, value in arrays.items()}


def ccn(order, n_levels=3, **options):
    torch.manual_seed(order)
    return randomize(CCN(order, 3, n_levels, **options).double())


def represent(model, *frames):
    return model(inputs_of(*frames))["scalar_representation"]


def by_atom(level, features, order):
    """Each atom's tensor, with its field in the order of the atoms' indices."""
    members = np.split(level.members, level.first_row[1:])
    tensors = features.split((level.sizes**order).tolist())
    return [
        each.view(*[len(field)] * order, -1)[np.ix_(*[np.argsort(field)] * order)]
        for field, each in zip(members, tensors, strict=True)
    ]


def test_the_contractions_are_the_eighteen_of_the_paper():
    assert " ".join(formula for formula, _ in CONTRACTIONS[2]) == (
        "abc,de->ab abc,de->ad abc,de->bc abc,de->bd abc,de->de abc,ce->ab abc,dd->ab abb,de->ad "
        "abc,db->ad abc,ae->bc aba,de->bd abc,da->bd abc,dc->bd aac,de->de abb,de->de abb,db->ad "
        "aba,da->bd aaa,de->de"
    )


@pytest.mark.parametrize("order", [1, 2])
@given(seed=seeds, number=st.integers(1, 3))
def test_each_contraction_equals_its_einsum(order, seed, number):
    atoms, adjacency = random_graph(seed)
    arrays = ccn(order).fields(inputs_of(atoms))
    fields = Fields({key: value.numpy() for key, value in arrays.items()}, np.float64)
    last, level = fields.level(number - 1), fields.level(number)
    features = torch.randn(int((last.sizes**order).sum()), 1, dtype=torch.float64)

    # Channel k carries contraction k alone.
    mixed = features[:, :, None] * torch.eye(len(CONTRACTIONS[order]))
    got = by_atom(level, BY_ORDER[order](last, level)(mixed), order)
    last_fields = literal.receptive_fields(adjacency, number - 1)
    for field, actual in zip(literal.receptive_fields(adjacency, number), got, strict=True):
        tensor = literal.stacked(order, field, last_fields, by_atom(last, features, order))
        expected = literal.contractions(order, field, tensor, adjacency).squeeze(-1)
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("by_torch", [False, True])
@pytest.mark.parametrize("order", [1, 2])
def test_a_batch_and_its_gradients_follow_the_algorithm(order, by_torch, monkeypatch):
    if by_torch:  # as on a GPU
        monkeypatch.setattr(sparse, "_add_by_kernel", sparse.add_by_torch)
    model, graphs = ccn(order), [random_graph(seed, n) for seed, n in enumerate([7, 1, 9])]
    results = [
        represent(model, *(atoms for atoms, _ in graphs)),
        torch.cat([literal.represent(model, atoms.numbers, links) for atoms, links in graphs]),
    ]
    torch.testing.assert_close(*results)
    weights = list(model.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(r.sin().sum(), weights) for r in results))


def test_order_zero_passes_messages_and_shells_count_elements():
    model, (atoms, adjacency) = ccn(0, 2, n_shells=4), random_graph(3)
    table, hops = model.embedding.weight, shortest_path(adjacency, unweighted=True)
    shells = [
        torch.from_numpy(hops == d).double() @ table[100 * d + atoms.numbers] for d in range(5)
    ]
    levels = [model.activation(sum(shells) + table[500])]
    for mix, bias in zip(model.mixes, model.biases, strict=True):
        own, sent = mix(levels[-1]).chunk(2, dim=1)
        levels.append(model.activation(own + torch.from_numpy(adjacency) @ sent + bias))
    torch.testing.assert_close(represent(model, atoms), model.readout(torch.cat(levels, dim=1)))


@pytest.mark.parametrize("order", [0, 1, 2])
@given(seed=seeds)
def test_activations_are_covariant_and_results_invariant(order, seed):
    model, (atoms, _) = ccn(order, geometry=True, n_shells=2), random_graph(seed)
    shuffle = np.random.default_rng(seed).permutation(len(atoms))
    moved = atoms[shuffle]
    moved.rotate(70, (1, 2, 3))
    torch.testing.assert_close(represent(model, moved), represent(model, atoms)[shuffle])

    both = (model.activations(inputs_of(each)) for each in (atoms, moved))
    for (level, before), (new_level, after) in zip(*both, strict=True) if order else ():
        before, after = by_atom(level, before, order), by_atom(new_level, after, order)
        for atom, field in enumerate(np.split(new_level.members, new_level.first_row[1:])):
            places = np.argsort(np.argsort(shuffle[np.sort(field)]))
            torch.testing.assert_close(
                after[atom], before[shuffle[atom]][np.ix_(*[places] * order)]
            )


@pytest.mark.parametrize(
    ("order", "n_levels", "apart"), [(0, 6, 0), (1, 1, 0), (1, 2, 1), (2, 2, 1)]
)
def test_decalin_against_bicyclopentyl(order, n_levels, apart):
    model, names = ccn(order, n_levels), ("C1CCC2CCCCC2C1", "C1CCC(C1)C1CCCC1")
    first, second = (represent(model, from_smiles(name)).sum(0).detach() for name in names)
    difference = (first - second).norm() / first.norm()
    assert difference > 1e-4 if apart else difference < 1e-12


@pytest.mark.parametrize("order", [0, 1, 2])
def test_geometry_counts_only_when_asked_for(order):
    frames = [rattled("CH3CH2OH", seed) for seed in range(2)]
    for geometry in (False, True):
        features = ccn(order, geometry=geometry, pair_features=True)(batch_of(frames))[
            "scalar_representation"
        ]
        assert torch.allclose(*features.chunk(2)) != geometry


def test_bonds_from_radii_in_a_plain_batch():
    frames = [molecule(name) for name in ("C6H6", "H", "bicyclobutane", "CH3CH2OH")]
    arrays = ccn(1).fields(batch_of(frames))
    degrees = np.split(arrays["_field_sizes"][:, 1].numpy() - 1, np.cumsum([12, 1, 10]))
    assert [each.sum() // 2 for each in degrees] == [12, 0, 11, 8]


def test_the_sparse_product_has_derivatives_and_checks_its_indices():
    rows, columns = np.array([0, 2, 2]), np.array([1, 1, 0])
    matrix = sparse.Sparse(
        [sparse.Block(rows, columns, np.array([1, 2, 3.0]), 1, 0)], (3, 2), (2, 1)
    )
    x = torch.randn(2, 1, 5, dtype=torch.float64, requires_grad=True)
    assert_allclose((matrix @ x)[2, 1].detach(), (2 * x[1, 0] + 3 * x[0, 0]).detach())
    assert torch.autograd.gradgradcheck(lambda x: (matrix @ x).square(), [x])
    for bad in (rows + 1, rows - 1):
        with pytest.raises(IndexError):
            sparse.Sparse([sparse.Block(bad, columns, np.ones(3))], (3, 1), (2, 1)) @ x


def test_refusals_name_their_cause():
    with pytest.raises(ValueError, match="periodic"):
        ccn(1)(batch_of([bulk("Cu")]))
    with pytest.raises(ValueError, match="states no bonds"):
        ccn(1, bonds="given")(batch_of([molecule("H2O")]))
    with pytest.raises(ValueError, match="needs positions"):
        represent(ccn(1, geometry=True), from_smiles("CCO"))
    with pytest.raises(ValueError, match="added or removed"):
        represent(ccn(1), from_smiles("CCO")[1:])
    with pytest.raises(ValueError, match="order is 3"):
        CCN(3, 8, 2)

    star = Atoms(numbers=[6] * 3000)
    bonding.with_bonds(star, [(0, n) for n in range(1, 3000)], np.zeros(3000))
    for atoms, limit in [(star, 0.5), (from_smiles("C" * 60), 1e-3)]:
        with pytest.raises(ValueError, match=r"memory_limit=.* n_interactions"):
            represent(ccn(2, memory_limit=limit), atoms)


def test_the_gain_leaves_the_start_alone_and_scales_the_gradients():
    inputs, results = inputs_of(random_graph(0)[0]), []
    for gain in (1.0, 0.25):
        torch.manual_seed(0)
        model = CCN(2, 3, 2, mix_gain=gain)
        total = model(dict(inputs))["scalar_representation"].sum()
        results.append((total, torch.autograd.grad(total, model.mixes[0].weight)[0] / gain))
    torch.testing.assert_close(*results)
