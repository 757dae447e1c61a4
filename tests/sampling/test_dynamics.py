"""The dynamics that sample for the teacher keep their temperature, and cover ground."""

from itertools import islice

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT

from schnetpack_savenet.sampling.dynamics import bonded, wander


class Springs(Calculator):
    """Springs hold a molecule's bonds and angles, and leave its torsions free."""

    implemented_properties = ("energy", "forces")

    def __init__(self, atoms):
        super().__init__()
        bonds = bonded(atoms).astype(int)
        self.stiffness = np.where(bonds, 30.0, np.where(bonds @ bonds, 3.0, 0.0))
        np.fill_diagonal(self.stiffness, 0)
        self.lengths = atoms.get_all_distances()

    def calculate(self, atoms, *arguments):
        super().calculate(atoms, *arguments)
        vectors = atoms.positions[:, None] - atoms.positions
        distances = np.linalg.norm(vectors, axis=2)
        strains = distances - self.lengths
        pulls = self.stiffness * strains / (distances + np.eye(len(atoms)))
        self.results = {
            "energy": (self.stiffness * strains**2).sum() / 4,
            "forces": -(pulls[..., None] * vectors).sum(axis=1),
        }


def on_springs(atoms):
    atoms.calc = Springs(atoms)
    return atoms


def copper():
    atoms = bulk("Cu", a=3.59, cubic=True)
    atoms.calc = EMT()
    return atoms


def values(atoms, measure, n_steps, kelvin=600):
    steps = islice(wander(atoms, kelvin, np.random.default_rng(0)), n_steps)
    return np.array([measure(atoms) for _ in steps])


@pytest.mark.parametrize(
    ("make", "n_vibrations"),
    [
        (lambda: on_springs(molecule("CH4")), 9),
        (lambda: on_springs(molecule("C2H6")), 17),  # Its torsion is free.
        (copper, 9),
    ],
)
def test_each_vibration_holds_half_of_kt(make, n_vibrations):
    atoms = make()
    lowest = atoms.get_potential_energy()
    energies = values(atoms, Atoms.get_potential_energy, 2500) - lowest
    assert energies[100:].mean() == pytest.approx(n_vibrations * units.kB * 300, rel=0.12)


def test_a_torsion_turns_faster_than_with_equal_masses():
    def turn_in_a_step(atoms):
        angles = values(on_springs(atoms), lambda each: each.get_dihedral(0, 1, 2, 3), 300)
        return np.abs(np.diff(np.unwrap(angles, period=360))).mean()

    butane = molecule("trans-butane")
    with_a_bystander = butane + Atoms("He", [(0, 0, 50)])
    assert turn_in_a_step(butane) > 1.3 * turn_in_a_step(with_a_bystander)
