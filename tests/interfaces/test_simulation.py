"""Trained models in ASE's and SchNetPack's simulation tools, and the examples."""

import re
import subprocess

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.md.langevin import Langevin
from ase.md.nose_hoover_chain import IsotropicMTKNPT
from ase.md.velocitydistribution import thermalize_momenta
from ase.mep import NEB
from ase.optimize import BFGS, FIRE
from ase.vibrations import Vibrations
from conftest import example, executable
from numpy.testing import assert_allclose
from schnetpack.md.data import HDF5Loader
from tblite.ase import TBLite

from schnetpack_savenet import SaVeNetCalculator


def numbers(text):
    return [float(number) for number in re.findall(r"-?\d+\.\d+", text)]


def test_constant_energy_example(runs, water_run, tmp_path):
    options = "--steps=400", "--timestep=0.25", f"--plot={tmp_path / 'plot.png'}"
    output = example("dynamics", water_run, runs.folder / "water.xyz", *options)
    assert abs(numbers(output)[-1]) < 0.1
    assert (tmp_path / "plot.png").stat().st_size > 10_000


def test_relaxation_example(copper_run):
    model, emt = numbers(example("relax_crystal", copper_run))
    assert model == pytest.approx(emt, abs=0.015)


def test_infrared_example(runs, water_run, tmp_path):
    output = example(
        "infrared", water_run, runs.folder / "water.xyz", f"--plot={tmp_path / 'p.png'}"
    )
    atoms = molecule("H2O")
    atoms.calc = TBLite(verbosity=0)
    BFGS(atoms, logfile=None).run(fmax=1e-3)
    vibrations = Vibrations(atoms, name=tmp_path / "xtb")
    vibrations.run()
    assert_allclose(numbers(output)[::2], vibrations.get_frequencies()[-3:].real, rtol=0.05)
    assert min(numbers(output)[1::2]) > 0


def test_nvt_and_npt(copper_run):
    atoms, rng = bulk("Cu", a=3.68, cubic=True).repeat(2), np.random.default_rng(0)
    atoms.calc = SaVeNetCalculator(copper_run)
    thermalize_momenta(atoms, 50, rng=rng)
    Langevin(atoms, 5 * units.fs, temperature_K=400, friction=0.2, fixcm=False, rng=rng).run(150)
    assert 250 < atoms.get_temperature() < 550
    dynamics = IsotropicMTKNPT(atoms, 5 * units.fs, 400, 0.0, 100 * units.fs, 300 * units.fs)
    volumes = [atoms.get_volume() for _ in dynamics.irun(200)]
    assert np.mean(volumes[100:]) ** (1 / 3) / 2 == pytest.approx(3.62, abs=0.04)
    assert_allclose(atoms.get_forces(), SaVeNetCalculator(copper_run).get_forces(atoms), atol=1e-5)
    assert np.abs(atoms.get_forces() - EMT().get_forces(atoms)).mean() < 0.1


def test_neb_finds_the_symmetric_path_of_a_vacancy(copper_run):
    start = bulk("Cu", a=3.6, cubic=True).repeat(2)
    hole = start.pop(0).position
    end = start.copy()
    end.positions[0] = hole
    band = NEB(
        [start, *(start.copy() for _ in range(3)), end],
        allow_shared_calculator=True,
        method="improvedtangent",
    )
    band.interpolate()
    calc = SaVeNetCalculator(copper_run)
    for image in band.images:
        image.calc = calc
    assert FIRE(band, logfile=None).run(fmax=0.1, steps=100)
    energies = np.array([image.get_potential_energy() for image in band.images])
    assert energies.argmax() == 2
    assert_allclose(energies, energies[::-1], atol=1e-3)


@pytest.mark.parametrize(
    ("system", "overrides"),
    [
        ("water", ["system.n_replicas=2", "calculator.required_properties=[dipole_moment]"]),
        ("copper", ["dynamics/barostat=nhc_iso"]),
    ],
)
def test_spkmd(request, runs, tmp_path, system, overrides):
    run = request.getfixturevalue(f"{system}_run")
    ase.io.write(tmp_path / "start.xyz", ase.io.read(runs.folder / f"{system}.xyz", 0))
    inputs = [f"calculator.model_file={run}", "system.molecule_file=start.xyz", "seed=0"]
    command = [
        executable("spkmd"),
        "simulation_dir=md",
        "dynamics.n_steps=100",
        *inputs,
        *overrides,
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    data, calc = HDF5Loader(str(tmp_path / "md/simulation.hdf5")), SaVeNetCalculator(run)
    frames = data.convert_to_atoms(replica_idx=0)
    assert len(frames) == 100
    potential = data.get_potential_energy(replica_idx=0).ravel() * units.kJ / units.mol
    assert_allclose(
        potential[::20], [calc.get_potential_energy(a) for a in frames[::20]], atol=1e-4
    )
    if system == "water":  # the total is constant only if the forces have the right unit too
        kinetic = data.get_kinetic_energy(replica_idx=0).ravel() * units.kJ / units.mol
        assert np.ptp(potential + kinetic) < 0.1 * np.ptp(potential)
        dipoles = data.get_property("dipole_moment", False, replica_idx=0)
        assert_allclose(dipoles[-1].ravel(), calc.get_dipole_moment(frames[-1]), atol=1e-5)
    else:
        assert frames[-1].get_volume() != frames[0].get_volume()
