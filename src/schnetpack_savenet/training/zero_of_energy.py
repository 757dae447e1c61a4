"""The training set fixes the zero of energy only for some compositions. They are found here."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from ase.data import chemical_symbols
from ase.symbols import Symbols
from schnetpack import properties

from ..data.module import CachedDataModule
from ..inference.domain import counts_of, outside_span

_N_COLUMNS = len(chemical_symbols)


def labelled_formulas(data: CachedDataModule, name: str) -> list[str]:
    """Return independent formulas that span the compositions of all structures with that label."""
    if name not in data.database.load_properties:
        return []
    basis = np.zeros((0, _N_COLUMNS), int)
    for batch in data.scan([name]):
        places = batch[properties.idx_m] * _N_COLUMNS + batch[properties.Z]
        counts = places.bincount(minlength=len(batch[name]) * _N_COLUMNS).view(-1, _N_COLUMNS)
        basis = _independent(basis, counts[~batch[name].flatten().isnan()].numpy())
    return [_formula(row) for row in basis]


def zero_of_energy(
    formulas: Iterable[str] | None, isolated: Sequence[int], elements: Sequence[int]
) -> dict[str, Any]:
    """Return the compositions and the isolated atoms whose absolute energy the data fix.

    Args:
        formulas: those whose energy the data fix, or None if they fix every element's.
        isolated: the elements whose isolated atoms have a known energy.
        elements: all that the model accepts.
    """
    atoms = [chemical_symbols[number] for number in isolated]
    if formulas is not None:
        rows = np.array([counts_of(each) for each in (*formulas, *atoms)], int)
        basis = _independent(np.zeros((0, _N_COLUMNS), int), rows.reshape(-1, _N_COLUMNS))
        with_each_atom = _independent(basis, np.eye(_N_COLUMNS, dtype=int)[list(elements)])
        fixes_every_element = len(with_each_atom) == len(basis)
        formulas = None if fixes_every_element else [_formula(row) for row in basis]
    return {"formulas": formulas, "isolated_atoms": atoms}


def _independent(basis: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Extend `basis` by those of `rows` that are no linear combination of the ones before."""
    while True:
        rows = rows[outside_span(rows, basis)]
        if not len(rows):
            return basis
        basis = np.vstack([basis, rows[0]])


def _formula(counts: np.ndarray) -> str:
    return str(Symbols(np.repeat(np.arange(_N_COLUMNS), counts)).get_chemical_formula())
