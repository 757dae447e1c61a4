"""Total charge and spin as inputs, and the polarizability tensor."""

import itertools
import json

import ase.io
import numpy as np
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from conftest import FORCEFIELD
from models import rattled
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from schnetpack_savenet import SaVeNetCalculator, load_model
from schnetpack_savenet.data.qm9_tensors import tensors

STATES = {(0, 1): 0.0, (0, 3): 4.0, (1, 2): 12.0, (-1, 2): -2.0}  # charge and multiplicity: energy


@pytest.mark.parametrize("representation", ["savenet_smooth", "ccn"])
def test_one_geometry_gets_an_energy_for_each_state(runs, representation):
    frames = []
    for seed in range(16):
        for (charge, multiplicity), energy in STATES.items():
            frames.append(atoms := rattled("H2O", seed))
            # The ground state's frames state neither.
            atoms.info = {"charge": charge, "multiplicity": multiplicity} if energy else {}
            atoms.calc = SinglePointCalculator(atoms, energy=energy)
    ase.io.write(runs.folder / "states.xyz", frames)
    job = (
        "data.datapath=states.xyz",
        f"model/representation={representation}",
        "trainer.max_epochs=30",
    )
    atoms.calc = SaVeNetCalculator(runs.here(f"states_{representation}", *FORCEFIELD, *job))
    for (charge, multiplicity), energy in STATES.items():
        atoms.info = {"charge": charge, "multiplicity": multiplicity}
        assert atoms.get_potential_energy() == pytest.approx(energy, abs=0.7)
    together = atoms.calc.predictor.predict([frames[1], frames[2], atoms])[-1]["energy"]
    assert together == pytest.approx(atoms.get_potential_energy(), abs=1e-5)
    del atoms.info["multiplicity"]
    with pytest.raises(ValueError, match=r"needs atoms\.info"):
        atoms.get_potential_energy()

    ase.io.write(runs.folder / "neutral.xyz", frames[::4])
    job = "data.datapath=neutral.xyz", f"task.pretrained=runs/states_{representation}"
    tuned = runs.here(
        f"tuned_{representation}", *FORCEFIELD, *job, "trainer.max_steps=1", "globals.lr=0"
    )
    assert SaVeNetCalculator(tuned).get_potential_energy(frames[2]) == pytest.approx(12, abs=1.5)


def test_the_polarizability_tensor_is_learned_and_turns_with_the_molecule(runs):
    job = "experiment=qm9_polarizability", "data.stride=300", "trainer.max_epochs=20"
    run = runs.here("tensor", *job, "data.batch_size=16", "globals.lr=0.01")
    assert json.loads((run / "metrics.json").read_text())["polarizability"]["mae"] < 3
    atoms, turn = rattled("CH3CH2OH"), Rotation.random(rng=0).as_matrix()
    turned = ase.Atoms(atoms.numbers, atoms.positions @ turn + 3)
    before, after = (r["polarizability"] for r in load_model(run).predict([atoms, turned]))
    assert_allclose(turn.T @ before @ turn, after, atol=1e-4)
    assert 3 < np.trace(before) / 3 < 7  # in Å³; 5.1 is measured


def test_qm9s_tensors_are_largest_along_the_molecule():
    agreement = []
    for atoms, tensor in itertools.islice(tensors(stride=50), 200):
        shapes = [m - np.trace(m) / 3 * np.eye(3) for m in (tensor, np.cov(atoms.positions.T))]
        agreement.append(np.vdot(*shapes) / np.prod([np.linalg.norm(m) for m in shapes]))
    assert np.mean(agreement) > 0.7  # as stored, about 0.1
