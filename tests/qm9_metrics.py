"""A QM9 run's `metrics.json` is held against its calculator here."""

import json

import ase.db
import numpy as np
import pytest
from ase import units
from schnetpack.datasets import QM9

from schnetpack_savenet import SaVeNetCalculator

# The unit of the metrics; its size in ASE's units; the size of the database's unit.
ENERGY = "eV", 1, units.Hartree
TARGETS = {
    **dict.fromkeys([QM9.U0, QM9.U, QM9.H, QM9.G, QM9.zpve, QM9.homo, QM9.lumo, QM9.gap], ENERGY),
    QM9.mu: ("Debye", units.Debye, units.Debye),
    QM9.alpha: ("a0 a0 a0", units.Bohr**3, units.Bohr**3),
    QM9.r2: ("a0 a0", units.Bohr**2, units.Bohr**2),
    QM9.Cv: ("cal/mol/K", *[units.kcal / units.mol / 1000] * 2),
}


def metrics(run, name=QM9.U0):
    return json.loads((run / "metrics.json").read_text())[name]


def check_metrics(run, name=QM9.U0):
    """They must be the errors of the calculator on the database's labels. Returns those labels."""
    unit, size, database_size = TARGETS[name]
    database, calc = ase.db.connect(run.parents[1] / "data/qm9.db"), SaVeNetCalculator(run)
    rows = [database.get(int(index) + 1) for index in np.load(run / "split.npz")["test_idx"]]
    labels = np.array([row.data[name][0] for row in rows]) * database_size / size
    errors = np.array([calc.get_property(name, row.toatoms()) for row in rows]) / size - labels
    mse = np.mean(errors**2)
    expected = {"mae": np.abs(errors).mean(), "rmse": mse**0.5, "mse": mse}
    reported = metrics(run, name)
    assert reported.pop("unit") == unit
    assert reported == pytest.approx(expected, rel=1e-5)
    return labels
