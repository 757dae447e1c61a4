"""Rounded and reordered copies are twins, and structures that really differ are not."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from schnetpack_savenet.io.checks.census import Row
from schnetpack_savenet.io.electronic import State
from schnetpack_savenet.io.twins import Twins


def groups_of(frames, states=None, removed=()):
    twins = Twins()
    for atoms, state in zip(frames, states or [State()] * len(frames), strict=True):
        twins.add(atoms, state)
    kept = [Row(atoms, {}) for row, atoms in enumerate(frames) if row not in removed]
    return twins.groups(removed, kept.__getitem__)


@pytest.mark.parametrize("decimals", [3, 5])
@pytest.mark.parametrize("n_atoms", [3, 192])
def test_every_rounded_copy_is_found(decimals, n_atoms):
    rng, frames, copies = np.random.default_rng(0), [], []
    for _ in range(100):
        numbers, positions = rng.choice([1, 8], n_atoms), 12 * rng.random((n_atoms, 3))
        cell = 12 * np.eye(3) + rng.random((3, 3))
        frames.append(Atoms(numbers, positions, cell=cell, pbc=True))
        copy = Atoms(numbers, positions.round(decimals), cell=cell.round(decimals), pbc=True)
        copies.append(copy[rng.permutation(n_atoms)])
    assert groups_of(frames + copies) == [[row, 100 + row] for row in range(100)]


def test_one_displaced_atom_or_another_state_makes_a_difference():
    crystal = bulk("Cu", cubic=True).repeat(4)
    displaced = [crystal.copy() for _ in range(10)]
    for index, atoms in enumerate(displaced):
        atoms.positions[index, 0] += 0.01
    assert groups_of([crystal, *displaced, crystal]) == [[0, 11]]
    assert groups_of([crystal, *displaced, crystal], removed=[3]) == [[0, 10]]
    states = [State(), State(charge=1), State(0, multiplicity=1), State(multiplicity=3)]
    assert groups_of([crystal] * 4, states) == [[0, 2]]
