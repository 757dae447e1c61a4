import copy
import logging
import multiprocessing
import pickle

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.calculator import PropertyNotImplementedError
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st
from models import rattled, write_model
from numpy.testing import assert_allclose

from schnetpack_savenet import SaVeNetCalculator
from schnetpack_savenet.data.neighbors import PairFinder


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "model.safetensors")


def forces(calc, atoms):
    return calc.get_property("forces", atoms)


@given(seed=st.integers(0, 10**6), pbc=st.tuples(*[st.booleans()] * 3))
def test_pairs_are_those_of_ase(seed, pbc):
    rng = np.random.default_rng(seed)
    cell = np.diag(rng.uniform(2, 6, 3)) + rng.uniform(-0.8, 0.8, (3, 3))
    atoms = Atoms("H5", rng.uniform(-8, 8, (5, 3)), cell=cell, pbc=pbc)
    i, j, offsets = PairFinder(4.5)(atoms.positions, cell, atoms.pbc)
    ours = np.c_[i, j, atoms.positions[j] - atoms.positions[i] + offsets]
    theirs = np.c_[neighbor_list("ijD", atoms, 4.5)]
    assert sorted(ours.round(7).tolist()) == sorted(theirs.round(7).tolist())


def test_one_calculator_serves_changing_structures(path):
    shrunk = rattled(bulk("Cu", cubic=True))
    shrunk.set_cell(0.9 * shrunk.cell, scale_atoms=True)
    ion = molecule("H2O")
    ion.info["charge"] = 1
    shared = SaVeNetCalculator(path)
    for atoms in (
        molecule("H2O"),
        ion,
        molecule("CH3CH2OH"),
        rattled(bulk("Cu", cubic=True)),
        shrunk,
    ):
        fresh = SaVeNetCalculator(path)
        for name in ("energy", "forces", "stress" if atoms.pbc.any() else "dipole"):
            expected = fresh.get_property(name, atoms)
            assert_allclose(shared.get_property(name, atoms), expected, rtol=0, atol=1e-6)


def test_float32_stays_accurate_in_a_large_system(path):
    atoms = rattled("CH3CH2OH")
    far = atoms.copy()
    far.translate([3000, 0, 0])
    expected = forces(SaVeNetCalculator(path, dtype="float64"), atoms)
    got = forces(SaVeNetCalculator(path), atoms + far)[9:]
    assert np.linalg.norm(got - expected) < 1e-5 * np.linalg.norm(expected)


def test_works_in_any_context_and_after_copying(path):
    class Molecule(Atoms):
        pass

    atoms = rattled("H2O")
    calc = SaVeNetCalculator(path)
    expected = forces(calc, atoms)
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            assert_allclose(forces(SaVeNetCalculator(str(path)), Molecule(atoms)), expected)
    for clone in (copy.deepcopy(calc), pickle.loads(pickle.dumps(calc))):
        clone.reset()
        assert_allclose(forces(clone, atoms), expected)


def test_a_forked_worker_does_not_wait_for_its_parents_threads(path):
    calc, atoms = SaVeNetCalculator(path), rattled(bulk("Cu") * 6)
    expected = forces(calc, atoms)
    calc.reset()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_allclose(pool.apply_async(forces, (calc, atoms)).get(60), expected, atol=1e-5)


@pytest.mark.parametrize("default", [torch.float32, torch.float64])
def test_leaves_torchs_settings_alone(path, default):
    def settings():
        return (
            torch.get_default_dtype(),
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
            torch.get_float32_matmul_precision(),
            torch.is_grad_enabled(),
        )

    expected = forces(SaVeNetCalculator(path), molecule("H2O"))
    torch.set_default_dtype(default)
    try:
        before = settings()
        assert_allclose(forces(SaVeNetCalculator(path), molecule("H2O")), expected)
        assert settings() == before
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (molecule("SH2"), "contains S, but the model was trained on C, Cu, H, N, O"),
        (Atoms("H2", [[0, 0, 0], [np.nan, 0, 0]]), "NaN"),
        (Atoms("OH2", [[0, 0, 0], [1, 0, 0], [1, 0, 0]]), "atoms 1 and 2 coincide"),
        (Atoms("H2", [[0, 0, 0], [3, 0, 0]], cell=[3, 3, 3], pbc=True), "atoms 0 and 1 coincide"),
        (Atoms(), "no atoms"),
        (Atoms("H", info={"charge": -2}), "total_charge is -2"),
        (Atoms("H2", [[0, 0, 0], [1, 0, 0]], charges=[-1, 0]), "total_charge is -1"),
        (Atoms("H", pbc=True), "does not span"),
        (bulk("Cu", a=0.05, cubic=True), "collapsed"),
        (bulk("Cu", a=0.36, cubic=True).repeat(12), "collapsed"),
        (Atoms("H20000", np.random.default_rng(0).uniform(0, 3, (20000, 3))), "collapsed"),
    ],
)
def test_bad_structures_get_their_cause(path, atoms, message):
    calc = SaVeNetCalculator(path)
    calc.get_potential_energy(molecule("H2O"))
    for _ in range(2):  # and no stale result the second time
        with pytest.raises(ValueError, match=message):
            calc.get_potential_energy(atoms)


def test_what_a_structure_lacks_is_explained(path):
    calc = SaVeNetCalculator(path)
    with pytest.raises(PropertyNotImplementedError, match="volume"):
        calc.get_stress(molecule("H2O"))
    with pytest.raises(PropertyNotImplementedError, match="pbc"):
        calc.get_dipole_moment(bulk("Cu"))
    with pytest.raises(PropertyNotImplementedError, match="does not predict magmom; it predicts"):
        calc.get_property("magmom", molecule("H2O"))


def test_a_qm9_model_says_once_what_its_forces_are_worth(qm9_run, caplog):
    calc = SaVeNetCalculator(qm9_run)
    with caplog.at_level(logging.WARNING):
        calc.get_potential_energy(molecule("CH4"))
        assert not caplog.records
        for name in ("CH4", "H2O"):
            forces(calc, molecule(name))
    assert ["equilibrium" in record.message for record in caplog.records] == [True]
    assert "dipole" not in calc.implemented_properties


@given(seed=st.integers(0, 10**6))
def test_a_list_with_a_skin_is_never_stale(seed):
    rng, finder = np.random.default_rng(seed), PairFinder(4.0, skin=0.5)
    atoms = rattled(bulk("Cu", cubic=True).repeat((2, 1, 1)))
    for change in rng.integers(8, size=40):
        if change == 0:
            atoms.set_cell(atoms.cell * rng.uniform(0.98, 1.02), scale_atoms=rng.random() < 0.5)
        elif change == 1:
            atoms.pbc = rng.random(3) < 0.7
        elif change == 2:
            atoms.wrap()
        elif change == 3:
            atoms = atoms[rng.permutation(len(atoms))]
        atoms.positions += rng.normal(0, 0.03, atoms.positions.shape)
        lists = [f(atoms.positions, atoms.cell.array, atoms.pbc) for f in (finder, PairFinder(4.0))]
        kept, fresh = (sorted(np.column_stack(each).round(8).tolist()) for each in lists)
        assert kept == fresh


def test_a_large_hessian_takes_several_passes(path):
    atoms = rattled(bulk("Cu", cubic=True).repeat((2, 2, 1)))
    hessian = SaVeNetCalculator(path).get_hessian(atoms)
    exact = SaVeNetCalculator(path, dtype="float64")
    direction = np.random.default_rng(0).normal(size=(16, 3))
    ahead, behind = (Atoms(atoms, positions=atoms.positions + h * direction) for h in (1e-5, -1e-5))
    expected = (forces(exact, behind) - forces(exact, ahead)).ravel() / 2e-5
    assert np.linalg.norm(hessian @ direction.ravel() - expected) < 1e-4 * np.linalg.norm(expected)
