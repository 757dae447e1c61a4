"""Other simulation engines, each against ASE, and ensembles."""

import numpy as np
import pytest
from ase import units
from ase.build import bulk
from ase.calculators.calculator import PropertyNotImplementedError
from conftest import run_example
from models import rattled, write_model
from numpy.testing import assert_allclose

import schnetpack_savenet
from schnetpack_savenet import SaVeNetCalculator


def sheared_copper():
    atoms = rattled(bulk("Cu", cubic=True))
    atoms.set_cell(
        atoms.cell @ [[1.02, 0.03, 0], [0.01, 0.99, 0.02], [0.04, 0, 1]], scale_atoms=True
    )
    return atoms


def test_torchsim_passes_its_validators(tmp_path):
    interface = pytest.importorskip("torch_sim.models.interface")
    path = write_model(tmp_path / "model", elements=range(1, 100), conditions={"total_charge": [0]})
    model = schnetpack_savenet.SaVeNetTorchSim(path, "cpu")
    interface.validate_model_outputs(model, model.device, model.dtype)


def test_torchsim_agrees_with_ase_and_relaxes(copper_run, water_run):
    ts = pytest.importorskip("torch_sim")
    model, frames = (
        schnetpack_savenet.SaVeNetTorchSim(copper_run, "cpu"),
        [sheared_copper(), bulk("Cu")],
    )
    results = model(ts.initialize_state(frames, model.device, model.dtype))
    for atoms in frames:
        atoms.calc = SaVeNetCalculator(copper_run)
    assert_allclose(results["energy"], [a.get_potential_energy() for a in frames], atol=1e-5)
    assert_allclose(results["forces"], np.vstack([a.get_forces() for a in frames]), atol=1e-4)
    assert_allclose(results["stress"], [a.get_stress(voigt=False) for a in frames], atol=1e-5)

    model = schnetpack_savenet.SaVeNetTorchSim(water_run, "cpu")
    converged = ts.generate_force_convergence_fn(0.02, include_cell_forces=False)
    molecules = [rattled("H2O", seed) for seed in range(3)]
    state = ts.optimize(molecules, model, optimizer=ts.Optimizer.fire, convergence_fn=converged)
    for atoms in state.to_atoms():
        assert np.abs(SaVeNetCalculator(water_run).get_forces(atoms)).max() < 0.021


def test_openmm_agrees_with_ase(water_run):
    pytest.importorskip("openmmml")
    names = run_example(
        "openmm_dynamics", water_run, water_run.parents[1] / "water.xyz", "--steps=5"
    )
    atoms, state, molar = names["atoms"], names["state"], units.kJ / units.mol
    moved = state.getPositions(asNumpy=True)._value * units.nm
    assert np.abs(moved - atoms.positions).max() > 1e-3
    atoms.positions, atoms.calc = moved, SaVeNetCalculator(water_run)
    assert state.getPotentialEnergy()._value * molar == pytest.approx(atoms.get_potential_energy())
    forces = state.getForces(asNumpy=True)._value * molar / units.nm
    assert_allclose(forces, atoms.get_forces(), atol=1e-3)


@pytest.fixture(scope="module")
def members(water_run, other_water_run):
    return [water_run, other_water_run]


def test_an_ensemble_gives_mean_and_spread(members):
    atoms, alone = rattled("H2O"), [SaVeNetCalculator(each) for each in members]
    atoms.calc = SaVeNetCalculator(members)
    for name in ("forces", "energy"):
        first, second = (calc.get_property(name, atoms) for calc in alone)
        assert_allclose(
            atoms.calc.get_property(f"{name}_std", atoms), abs(first - second) / 2**0.5, atol=1e-6
        )
        assert_allclose(atoms.calc.get_property(name, atoms), (first + second) / 2, atol=1e-6)
    with pytest.raises(PropertyNotImplementedError):  # only one of them has it
        atoms.get_dipole_moment()
