"""A force field has no holes: whatever its network says, atoms do not fuse, nor cells collapse."""

import ctypes
import itertools
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.filters import FrechetCellFilter
from ase.md.langevin import Langevin
from ase.optimize import FIRE
from ase.units import fs
from models import emt_copper, rattled, relabelled
from numpy.testing import assert_allclose
from tblite.ase import TBLite

from schnetpack_savenet import SaVeNetCalculator
from schnetpack_savenet.zbl import zbl_energy

JOB = "experiment=forcefield", "data.batch_size=4"


@pytest.fixture(scope="module")
def methanol_run(runs):
    frames = [*(rattled("CH3OH", seed) for seed in range(40)), *map(Atoms, "HCO")]
    for atoms in frames:
        atoms.calc = TBLite(verbosity=0, multiplicity=2 if str(atoms.symbols) == "H" else 1)
        atoms.get_forces()
    plain = [
        relabelled(Atoms(a.numbers, a.positions, calculator=a.calc), "energy", "forces")
        for a in frames
    ]
    ase.io.write(runs.folder / "methanol.xyz", plain)
    return runs.here("methanol", *JOB, "data.datapath=methanol.xyz", "trainer.max_steps=1500")


@pytest.fixture(scope="module")
def methanol(methanol_run):
    return SaVeNetCalculator(methanol_run, dtype="float64")


@pytest.fixture(scope="module")
def copper(runs):
    ase.io.write(runs.folder / "fcc.xyz", emt_copper(100))
    run = runs.here("fcc", *JOB, "data.datapath=fcc.xyz", "trainer.max_steps=600")
    return SaVeNetCalculator(run, dtype="float64")


def dimer(calc, symbols, distance):
    return calc.get_potential_energy(Atoms(symbols, [[0, 0, 0], [distance, 0, 0]]))


def test_zbl_is_that_of_lammps():
    for library in Path(sys.prefix, "lib").glob("libmpi.so.12"):
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    lammps = pytest.importorskip("lammps").lammps(cmdargs=["-screen", "none", "-log", "none"])
    lammps.commands_string(
        """units metal
        region box block 0 50 0 50 0 50
        create_box 2 box
        create_atoms 1 single 1 1 1
        create_atoms 2 single 1.6 1 1
        mass * 1
        pair_style zbl 9 10
        pair_coeff 1 1 8 8
        pair_coeff 2 2 29 29
        pair_coeff 1 2 8 29
        run 0"""
    )
    assert zbl_energy(8, 29, 0.6) == pytest.approx(lammps.get_thermo("pe"), rel=1e-5)


@pytest.mark.parametrize("pair", list(itertools.combinations_with_replacement([1, 6, 8], 2)))
def test_two_atoms_pushed_together_rise_steadily_to_zbl(methanol, pair):
    energies = np.array([dimer(methanol, pair, r) for r in np.linspace(0.55, 0.1, 30)])
    assert (np.diff(energies) > 0).all()
    above_free_atoms = dimer(methanol, pair, 0.3) - dimer(methanol, pair, 6)
    assert above_free_atoms == pytest.approx(zbl_energy(*pair, 0.3), rel=1e-3)


def test_the_network_cannot_cancel_the_core(methanol_run):
    calc = SaVeNetCalculator(methanol_run, dtype="float64")
    with torch.no_grad():
        calc.predictor.model.output_modules[0].mlp[2].bias -= 1e4
    assert dimer(calc, "HH", 0.2) - dimer(calc, "HH", 6) == pytest.approx(
        zbl_energy(1, 1, 0.2), 1e-3
    )
    atoms = molecule("CH3OH")
    sunk = SaVeNetCalculator(methanol_run).get_potential_energy(atoms) - calc.get_potential_energy(
        atoms
    )
    assert 0 < sunk / len(atoms) < 6


@pytest.mark.parametrize(("partner", "hydrogen"), [(1, 3), (0, 2)])
def test_a_bond_is_paid_for_where_it_breaks(methanol, partner, hydrogen):
    def pulled(distance):
        atoms = molecule("CH3OH", calculator=methanol)
        atoms.set_distance(partner, hydrogen, distance, fix=0)
        return atoms.get_potential_energy(), np.linalg.norm(atoms.get_forces()[hydrogen])

    bound, (broken, _), (apart, _) = pulled(1.05)[0], pulled(3.0), pulled(8.0)
    assert 3.5 < apart - bound < 7.5 and broken == pytest.approx(apart, abs=0.7)
    assert max(pulled(distance)[1] for distance in np.linspace(3.5, 5, 7)) < 0.5


def test_atoms_of_a_hot_molecule_never_fuse(methanol_run):
    atoms, shortest = molecule("CH3OH", calculator=SaVeNetCalculator(methanol_run)), []
    rng = np.random.default_rng(0)
    dynamics = Langevin(
        atoms, 0.5 * fs, temperature_K=3000, friction=0.05 / fs, rng=rng, fixcm=False
    )
    for _ in dynamics.irun(2000):
        shortest.append(atoms.get_all_distances()[np.triu_indices(6, 1)].min())
    assert min(shortest) > 0.5


@pytest.mark.parametrize("seed", range(8))
def test_random_cells_relax_to_atoms_that_stay_apart(copper, seed):
    positions = np.random.default_rng(seed).random((8, 3))
    atoms = Atoms("Cu8", scaled_positions=positions, cell=[4.7] * 3, pbc=True, calculator=copper)
    FIRE(FrechetCellFilter(atoms), logfile=None, maxstep=0.1).run(0.1, 150)
    assert atoms.get_all_distances(mic=True)[np.triu_indices(8, 1)].min() > 2.2


@pytest.mark.parametrize(("lattice", "start"), [("fcc", 3.5), ("bcc", 2.8)])
def test_a_crushed_crystal_rises_steadily(copper, lattice, start):
    constants = np.linspace(start, start / 2, 60)
    energies = [copper.get_potential_energy(bulk("Cu", lattice, a=a)) for a in constants]
    assert (np.diff(energies) > 0).all()


def test_an_interstitial_stays_apart(copper):
    atoms = bulk("Cu", a=3.6, cubic=True).repeat(2) + Atoms("Cu", [[0.9, 0.2, 0.1]])
    atoms.calc = copper
    FIRE(atoms, logfile=None, maxstep=0.1).run(0.1, 150)
    assert atoms.get_all_distances(mic=True)[np.triu_indices(33, 1)].min() > 2.0


def test_forces_stress_and_shares_are_exact_where_the_core_acts(methanol, copper):
    squeezed, stretched = rattled("CH3OH"), rattled("CH3OH")
    squeezed.set_distance(0, 2, 0.72, fix=0)
    stretched.set_distance(1, 3, 1.9, fix=0)
    crushed = rattled(bulk("Cu", a=3.0, cubic=True))
    for atoms, atoms.calc in [(squeezed, methanol), (stretched, methanol), (crushed, copper)]:
        assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-4)
        assert atoms.get_potential_energies().sum() == pytest.approx(atoms.get_potential_energy())
    assert_allclose(crushed.get_stress(), calculate_numerical_stress(crushed, 1e-6), atol=1e-5)


def test_the_training_frames_feel_none_of_it(methanol, runs):
    frames = ase.io.read(runs.folder / "methanol.xyz", ":40")
    frames = [frames[n] for n in np.load(runs.folder / "runs/methanol/split.npz")["train_idx"]]
    head, plain = methanol.predictor.model.output_modules[0], []

    def without_physics(_, __, outputs):
        plain.append(
            head.references[outputs["_atomic_numbers"]] + head.scale * head.learned(outputs)
        )

    with head.register_forward_hook(without_physics):
        results = methanol.predictor.predict(frames, ["energies"])
    assert_allclose(np.concatenate([each["energies"] for each in results]), plain[0], rtol=1e-14)
