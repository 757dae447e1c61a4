"""Compare isomers with a model of QM9's U0: python examples/qm9_energies.py runs/demo"""

import json
import sys
from pathlib import Path

from ase.build import molecule

from schnetpack_savenet import SaVeNetCalculator

run = Path(sys.argv[1])
errors = json.loads((run / "metrics.json").read_text())["energy_U0"]
print(f"Test MAE of U0: {1000 * errors['mae']:.1f} meV (chemical accuracy is 43)")

calculator = SaVeNetCalculator(run)
for name in ("trans-butane", "isobutane", "CH3CH2OH", "CH3OCH3"):
    atoms = molecule(name)
    atoms.calc = calculator
    print(f"{name:>14} {atoms.get_chemical_formula():>6} {atoms.get_potential_energy():12.3f} eV")
