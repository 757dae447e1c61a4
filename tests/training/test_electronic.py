"""Total charge and spin are inputs where they vary."""

import ase.io
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from conftest import FORCEFIELD
from models import rattled

from schnetpack_savenet import SaVeNetCalculator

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
