"""Every head keeps its symmetries and limits, through the calculator, on every back end."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from hypothesis import given
from hypothesis import strategies as st
from models import (
    CUTOFF,
    cluster,
    rattled,
    write_default_force_field,
    write_force_field,
    write_model,
    write_with_a_tensor,
)
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import schnetpack_savenet
from schnetpack_savenet import SaVeNetCalculator, load_model

WRITERS = write_model, write_force_field, write_default_force_field, write_with_a_tensor
SCALARS = ("energy", "homo", "extent")
clusters = st.builds(cluster, st.integers(0, 10**6), st.integers(1, 12))
seeds = st.integers(0, 10**6)


@pytest.fixture(scope="module", params=WRITERS)
def path(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("model") / "model.safetensors")


@pytest.fixture(scope="module", params=["fused", "torch"])
def calc(request, path):
    calculator = SaVeNetCalculator(path, device="cpu", dtype="float64")
    calculator.predictor.model.representation.backend = request.param
    return calculator


def test_the_suite_has_every_head_of_atoms(tmp_path):
    """`MotionHead` is for particles, and has its symmetries tested with them."""
    models = [load_model(write(tmp_path / "m")) for write in WRITERS]
    configs = [head for m in models for head in m.description.architecture["output_modules"]]
    tested = {head["_target_"].split(".")[1] for head in configs}
    assert tested | {"MotionHead"} == {x for x in dir(schnetpack_savenet) if x.endswith("Head")}


def predict(calc, *frames):
    return calc.predictor.predict(frames)


def assert_same(first, second, names=None, atol=1e-9):
    for name in names or first:
        assert_allclose(first[name], second[name], rtol=0, atol=atol, err_msg=name)


@given(atoms=clusters, seed=seeds, mirror=st.sampled_from([1, -1]))
def test_rotation_and_mirror(calc, atoms, seed, mirror):
    matrix = mirror * Rotation.random(rng=seed).as_matrix()
    before, after = predict(calc, atoms, Atoms(atoms.numbers, atoms.positions @ matrix))
    assert_same(before, after, [*SCALARS, "energies", "charges"])
    for name in ("forces", "dipole"):
        assert_allclose(before[name] @ matrix, after[name], atol=1e-9)
    if "tensor" in before:
        assert_allclose(matrix.T @ before["tensor"] @ matrix, after["tensor"], atol=1e-9)


@given(atoms=clusters, shift=st.sampled_from([10.0, 1000.0]))
def test_translation(calc, atoms, shift):
    assert_same(*predict(calc, atoms, Atoms(atoms.numbers, atoms.positions + shift)))


@given(atoms=clusters, seed=seeds)
def test_permutation(calc, atoms, seed):
    order = np.random.default_rng(seed).permutation(len(atoms))
    before, after = predict(calc, atoms, atoms[order])
    assert_same(before, after, [*SCALARS, "dipole"])
    assert_allclose(before["forces"][order], after["forces"], atol=1e-9)


@given(frames=st.lists(clusters, min_size=2, max_size=4))
def test_batch_independence(calc, frames):
    frames = [Atoms("H"), *frames, Atoms("H")]
    for atoms, together in zip(frames, predict(calc, *frames), strict=True):
        assert_same(together, *predict(calc, atoms))


@given(first=clusters, second=clusters)
def test_distant_molecules_add(calc, first, second):
    second.translate([50, 0, 0])
    a, b, both = predict(calc, first, second, first + second)
    assert both["energy"] == pytest.approx(a["energy"] + b["energy"], abs=1e-9)
    assert_allclose(both["forces"], np.vstack([a["forces"], b["forces"]]), atol=1e-9)
    weighted = (len(first) * a["homo"] + len(second) * b["homo"]) / len(first + second)
    if not hasattr(calc.predictor.model.output_modules[1], "atomwise"):  # `PooledHead` is no mean.
        assert both["homo"] == pytest.approx(weighted)


def test_the_papers_frame_is_rotation_invariant_but_tells_mirror_images_apart(tmp_path):
    model = load_model(write_model(tmp_path / "m", frame="centroid", chiral=True), dtype="float64")
    atoms, turned = cluster(0, 8), cluster(0, 8)
    turned.rotate(70, (1, 2, 3))
    results = model.predict([atoms, turned, Atoms(atoms.numbers, -atoms.positions)])
    assert_same(results[0], results[1], SCALARS)
    assert abs(results[0]["energy"] - results[2]["energy"]) > 1e-5


def test_forces_are_the_gradient_of_the_energy(calc):
    atoms = rattled("CH3CH2OH")
    atoms.calc = calc
    assert np.abs(atoms.get_forces()).max() > 1e-3
    assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-4), atol=1e-6)
    assert atoms.get_potential_energies().sum() == pytest.approx(atoms.get_potential_energy())
    assert atoms.get_potential_energy(force_consistent=True) == atoms.get_potential_energy()


def test_continuous_at_the_cutoff(calc):
    def at(distance):
        return Atoms("OHH", [[0, 0, 0], [-0.6, 0.8, 0], [distance, 0, 0]])

    assert_same(*predict(calc, at(CUTOFF - 1e-8), at(CUTOFF + 1e-8)), ["energy", "forces"], 1e-6)
    assert_same(*predict(calc, at(CUTOFF - 1e-8), at(CUTOFF + 1e-8)), ["dipole"], 1e-5)


def test_a_lone_atom_feels_no_force(calc):
    [result] = predict(calc, molecule("H2O") + Atoms("H", [[20, 0, 0]]))
    assert np.abs(result["forces"][:3]).max() > 0
    assert not result["forces"][3].any()


def symmetric_structures():
    for axis in np.eye(3):
        yield Atoms("H2", np.outer([0, 0.74], axis))
        yield Atoms("OCO", np.outer([-1.16, 0, 1.16], axis))
    yield from (molecule("CH4"), bulk("Cu", cubic=True))


@pytest.mark.parametrize("atoms", symmetric_structures())
def test_forces_are_smooth_where_symmetry_cancels_vectors(calc, atoms):
    atoms.calc = calc
    assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-4), atol=1e-5)


def test_one_atom_cell_equals_its_supercell(calc):
    small, large = predict(calc, bulk("Cu"), bulk("Cu") * 3)
    assert small["energy"] == pytest.approx(large["energy"] / 27, abs=1e-9)
    assert np.abs(small["stress"]).max() > 1e-4
    assert_same(small, large, ["stress"])


def triclinic():
    cell = [[3.6, 0.2, 0.1], [0.9, 3.3, 0.3], [0.5, -0.7, 3.9]]
    return Atoms("CuOH", [[0, 0, 0], [1.5, 0.9, 0.3], [2, 1.9, 1.7]], cell=cell, pbc=True)


def test_an_atom_moved_by_lattice_vectors(calc):
    moved = triclinic()
    moved.positions[1] += [3, -3, 3] @ moved.cell
    assert_same(*predict(calc, triclinic(), moved))


def test_stress_is_the_derivative_by_strain_in_any_cell(calc):
    left_handed = triclinic()
    left_handed.set_cell(left_handed.cell[[1, 0, 2]])
    slab = rattled(fcc111("Cu", (1, 2, 2), vacuum=6.0))
    for atoms in (triclinic(), left_handed, slab):
        atoms.calc = calc
        assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms, 1e-5), atol=1e-6)


def test_a_slab_needs_no_third_vector(calc):
    flat, padded = fcc111("Cu", (1, 2, 2)), fcc111("Cu", (1, 2, 2), vacuum=8.0, periodic=True)
    assert not flat.cell[2].any()
    assert_same(*predict(calc, rattled(flat), rattled(padded)), ["energy", "forces"])


def test_charges_add_up_and_move_an_ions_dipole(calc):
    ion = molecule("NH3")
    ion.info["charge"] = 1
    moved = ion.copy()
    moved.translate([2, 0, 0])
    neutral, here, there = predict(calc, molecule("NH3"), ion, moved)
    assert neutral["charges"].sum() == pytest.approx(0, abs=1e-12)
    assert here["charges"].sum() == pytest.approx(1)
    assert_allclose(there["dipole"] - here["dipole"], [2, 0, 0], atol=1e-9)


@pytest.mark.parametrize("atoms", [*symmetric_structures(), rattled("CH3OH"), triclinic()])
def test_the_hessian_is_the_derivative_of_the_forces(calc, atoms):
    steps = 1e-5 * np.eye(3 * len(atoms)).reshape(-1, len(atoms), 3)
    moved = [Atoms(atoms, positions=atoms.positions + step) for step in (*steps, *-steps)]
    ahead, behind = np.split(np.array([r["forces"].ravel() for r in predict(calc, *moved)]), 2)
    assert_allclose(calc.get_hessian(atoms), (behind - ahead) / 2e-5, rtol=2e-5, atol=1e-5)


@pytest.mark.parametrize("atoms", [rattled("CH3OH"), triclinic()])
def test_float32_keeps_to_float64_up_to_the_hessian(path, atoms):
    names = ["energy", "forces", "hessian"]
    got, want = (
        load_model(path, "cpu", x).predict([atoms], names)[0] for x in ("float32", "float64")
    )
    assert got["energy"] == pytest.approx(want["energy"], abs=1e-5)
    for name, tolerance in [("forces", 1e-5), ("hessian", 1e-4)]:
        assert np.linalg.norm(got[name] - want[name]) < tolerance * np.linalg.norm(want[name])
