"""Every way of simulating gives the calculator's answer, or stops."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ase.io
import numpy as np
import pytest
import schnetpack as spk
import torch
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.constraints import FixAtoms
from conftest import FORCEFIELD, executable, run_example
from models import describe, random_model, rattled, relabelled, write_model
from numpy.testing import assert_allclose
from schnetpack.md.data import HDF5Loader

import schnetpack_savenet
from schnetpack_savenet import SaVeNetCalculator, SaVeNetMDCalculator, load_model


def hydroxide():
    return Atoms(molecule("OH"), info={"Charge": -1, "mult": 1})


@pytest.fixture(scope="module")
def ion_runs(runs):
    frames = []
    for seed in range(12):
        frames.append(relabelled(rattled(hydroxide(), seed), energy=-7.0, forces=np.zeros((2, 3))))
        frames.append(relabelled(rattled("OH", seed), energy=0.0, forces=np.zeros((2, 3))))
    ase.io.write(runs.folder / "ions.xyz", frames)
    job = *FORCEFIELD, "data.datapath=ions.xyz", "trainer.max_epochs=6"
    return [runs.here(f"ions{seed}", *job, f"seed={seed}") for seed in range(2)]


@pytest.fixture(scope="module")
def ion_energy(ion_runs):
    calc = SaVeNetCalculator(ion_runs[0])
    energy = calc.get_potential_energy(hydroxide())
    assert energy < calc.get_potential_energy(molecule("OH")) - 1
    return energy


@pytest.mark.parametrize("names", [("total_charge", "total_spin"), ("charge", "spin")])
def test_torchsim_uses_charge_and_spin_and_stops_without_them(ion_runs, ion_energy, names):
    ts = pytest.importorskip("torch_sim")
    model = schnetpack_savenet.SaVeNetTorchSim(ion_runs[0], "cpu")
    extras = dict(zip(names, ("Charge", "mult"), strict=True))
    state = ts.io.atoms_to_state(hydroxide(), model.device, model.dtype, system_extras_map=extras)
    assert model(state)["energy"].item() == pytest.approx(ion_energy)
    with pytest.raises(ValueError, match=r"this state has none.*system_extras_map"):
        model(ts.initialize_state(hydroxide(), model.device, model.dtype))


def test_spkmd_reads_charge_and_spin_from_its_file(ion_runs, tmp_path):
    starts = [hydroxide(), molecule("OH")]
    ase.io.write(tmp_path / "start.xyz", starts)
    job = f"calculator.model_file={ion_runs[0]}", "system.molecule_file=start.xyz"
    command = [executable("spkmd"), "simulation_dir=md", "dynamics.n_steps=100", *job]
    result = subprocess.run([*command, "system.n_replicas=2"], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr
    data, calc = HDF5Loader(str(tmp_path / "md/simulation.hdf5")), SaVeNetCalculator(ion_runs[0])
    for number, start in enumerate(starts):
        start.positions = data.convert_to_atoms(number, replica_idx=1)[-1].positions
        energy = data.get_potential_energy(number, replica_idx=1).ravel()[-1] * units.kJ / units.mol
        assert energy == pytest.approx(calc.get_potential_energy(start), abs=1e-4)


def test_spkmd_stops_at_fixed_atoms(tmp_path):
    atoms = molecule("CH3CH2OH", constraint=FixAtoms([0]))
    ase.io.write(tmp_path / "start.xyz", atoms)
    with pytest.raises(ValueError, match="FixAtoms, which spkmd cannot keep"):
        SaVeNetMDCalculator("ethanol", molecule_file=str(tmp_path / "start.xyz"))


def test_spkmd_stops_at_a_unit_of_length_that_it_would_ignore(tmp_path):
    ase.io.write(tmp_path / "start.xyz", molecule("CH3CH2OH", info={"length_unit": "Bohr"}))
    with pytest.raises(ValueError, match=r"would misread .* the unit of length"):
        SaVeNetMDCalculator("ethanol", molecule_file=str(tmp_path / "start.xyz"))


def test_a_charge_is_no_parameter_of_the_calculator():
    with pytest.raises(ValueError, match=r"no parameter charge; .* atoms\.info"):
        SaVeNetCalculator("ethanol").set(charge=1)


def test_the_example_for_openmm_keeps_an_ions_charge(ion_runs, tmp_path):
    ase.io.write(start := tmp_path / "start.xyz", hydroxide())
    pytest.importorskip("openmmml")
    state = run_example("openmm_dynamics", ion_runs[0], start, "--steps=0")["state"]
    expected = SaVeNetCalculator(ion_runs[0]).get_potential_energy(hydroxide())
    assert state.getPotentialEnergy()._value * units.kJ / units.mol == pytest.approx(expected)


def in_a_box(name):
    return molecule(name, vacuum=6, pbc=True)


@pytest.mark.parametrize(
    ("name", "atoms", "message"),
    [
        ("qm9", molecule("C60"), "60 heavy atoms"),
        ("qm9", bulk("C"), "periodic cell"),
        ("qm9", Atoms(molecule("CH3").numbers, molecule("CH3").positions), "not radicals"),
        ("qm9", molecule("CH2_s3B1d"), "spin_multiplicity is 3, by its initial_magmoms"),
        ("qm9", Atoms(molecule("CH4"), info={"charge": 2}), "total_charge is 2"),
        ("ethanol", molecule("CH3OH"), "only for C2H6O"),
        ("ethanol", in_a_box("CH3CH2OH"), "periodic cell"),
        ("ethanol", Atoms(molecule("CH3CH2OH"), info={"multiplicity": 3}), "multiplicity is 3"),
    ],
)
def test_a_ready_model_refuses_what_its_card_rules_out(name, atoms, message):
    with pytest.raises(ValueError, match=f"{message}.*extrapolate=True"):
        SaVeNetCalculator(name).get_potential_energy(atoms)
    assert np.isfinite(SaVeNetCalculator(name, extrapolate=True).get_potential_energy(atoms))


def test_an_ensemble_has_a_description_and_no_identical_members(ion_runs):
    description = load_model(ion_runs).description
    assert description.elements == [1, 8] and description.conditions["total_charge"] == [-1, 0]
    with pytest.raises(ValueError, match="are identical"):
        load_model([*ion_runs, ion_runs[0] / "best_model"])


def test_pairs_follow_any_change_of_the_cell(tmp_path):
    path = write_model(tmp_path / "model")
    unwrapped = rattled(bulk("Cu", cubic=True).repeat(2))
    unwrapped.positions[0] += 40 * unwrapped.cell[0]
    frames = [unwrapped, Atoms(unwrapped, cell=0.99 * unwrapped.cell.array)]
    for stretch in np.linspace(1.3, 0.8, 26):
        frames.append(bulk("Cu", "bcc", a=2.87))
        frames[-1].set_cell(frames[-1].cell * [1, 1, stretch])
    calc = SaVeNetCalculator(path, dtype="float64")
    fresh = load_model(path, dtype="float64").predict(frames)
    for atoms, expected in zip(frames, fresh, strict=True):
        assert_allclose(calc.get_stress(atoms), expected["stress"], atol=1e-9)


def test_shallow_copies_of_a_calculator_work_in_threads():
    calc, frames = SaVeNetCalculator("qm9"), []
    for seed in range(300):
        frames.append(rattled(["CH3CH2OH", "CH3OCH3", "H2O", "C6H6"][seed % 4], seed))
        frames[-1].rotate(37 * seed, "x")
    expected = [calc.get_potential_energy(atoms) for atoms in frames]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)  # Threads then take turns inside the neighbour search.
    try:
        with ThreadPoolExecutor(4) as pool:
            got = list(pool.map(lambda atoms: copy.copy(calc).get_potential_energy(atoms), frames))
    finally:
        sys.setswitchinterval(interval)
    assert_allclose(got, expected, rtol=0, atol=1e-4)


def test_gradients_by_each_pair_vector_are_the_definitions():
    gradients = []
    for backend in ("torch", "fused"):
        model = random_model(describe(backend=backend)).double()
        convert = spk.interfaces.AtomsConverter(
            spk.transform.ASENeighborList(4.0), dtype=torch.float64
        )
        inputs = model.input_modules[0](convert(rattled(bulk("Cu", cubic=True))))
        vectors = inputs["_Rij"].requires_grad_()
        energy = model.output_modules[0](model.representation(inputs))["energy"]
        gradients += torch.autograd.grad(energy.sum(), vectors)
    torch.testing.assert_close(*gradients, rtol=1e-9, atol=1e-12)


def test_a_force_field_runs_in_schnetpacks_calculator(tmp_path):
    from schnetpack_savenet.inference import model_file

    model_file.ModelFile.of(*model_file.load("ethanol")).write_pickle(tmp_path / "best_model")
    neighbors = spk.transform.ASENeighborList(5.0)
    theirs = spk.interfaces.SpkCalculator(str(tmp_path / "best_model"), neighbors, energy_unit="eV")
    atoms = rattled("CH3CH2OH")
    assert_allclose(
        theirs.get_forces(atoms), SaVeNetCalculator("ethanol").get_forces(atoms), atol=1e-3
    )


def test_a_lower_precision_of_products_leaves_the_filters_table_exact():
    """The CPU has no TF32, so this rounds float32 products with the radial basis as that would."""
    from torch.overrides import TorchFunctionMode

    class Rounding(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            is_product = function is torch.Tensor.matmul and args[0].dtype == torch.float32
            if is_product and args[0].shape[1] == n_rbf:
                args = [each.half().float() for each in args]
            return function(*args, **kwargs or {})

    atoms = rattled("CH3CH2OH")
    expected = SaVeNetCalculator("ethanol").get_forces(atoms)
    n_rbf = load_model("ethanol").model.representation.radial_basis.n_rbf
    with Rounding():
        assert_allclose(SaVeNetCalculator("ethanol").get_forces(atoms), expected, atol=1e-5)
