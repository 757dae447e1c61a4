"""The one rule for charge and spin."""

import ase.io
import pytest
from ase import Atoms
from ase.build import bulk, molecule

from schnetpack_savenet import state_of


def water(**info):
    return Atoms(molecule("H2O"), info=info)


@pytest.mark.parametrize(
    ("atoms", "expected"),
    [
        (water(), (None, None)),
        (water(Charge=1), (1, None)),
        (water(net_charge="-1", Multiplicity=2), (-1, 2)),
        (water(total_charge=1, charge=1.0, total_spin=2), (1, 2)),
        (water(mult=3), (None, 3)),
        (water(uhf=2), (None, 3)),
        (water(spin=0, partial_charge=0.3, spin_orbit=0.1), (None, None)),
        (Atoms(molecule("H2O"), charges=[-1.66, 0.33, 0.331]), (-1, None)),
        (molecule("O2"), (None, 3)),
        (Atoms(molecule("OH"), info={"charge": -1}), (-1, None)),  # it keeps the radical's moments
        (Atoms(bulk("Fe"), magmoms=[2.0]), (None, None)),
    ],
)
def test_atoms_and_their_files_state_the_same(atoms, expected, imported, tmp_path):
    state = state_of(atoms)
    assert (state.charge, state.multiplicity) == expected
    for name in ("a.xyz", "a.traj"):
        ase.io.write(tmp_path / name, atoms)
        [row], _ = imported(tmp_path / name)
        stored = (row.data.get(key, [None])[0] for key in ("total_charge", "spin_multiplicity"))
        assert tuple(stored) == expected


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (water(charge=1, total_charge=0), "charge is in doubt"),
        (water(spin=2), "cannot have; .* 'unpaired'"),
        (water(spin=0.5), "no multiplicity"),
        (water(charge="one"), "which is no charge"),
    ],
)
def test_what_is_in_doubt_is_refused(atoms, message):
    with pytest.raises(ValueError, match=message):
        state_of(atoms)
