"""This checks that the isolated atoms have the same zero of energy as the other structures."""

from collections.abc import Mapping

import numpy as np
from ase.data import chemical_symbols

from ..limits import N_ELEMENTS
from .census import Census

# The most strongly bound structure of a data set is within these limits, in eV per atom.
_MOST_BOUND, _LEAST_BOUND = -20.0, 5.0
_MAX_SHIFT = 50.0  # eV, for one element's atoms alone


def reference_fault(
    census: Census, rows: np.ndarray, references: Mapping[int, float]
) -> str | None:
    """Say why the `references` cannot belong to the neutral ones of `rows`, if they cannot."""
    is_neutral = np.array([not each.charge for each in census.species])
    rows = rows[is_neutral[census.species_of[rows]] & ~np.isnan(census.energies[rows])]
    if not references or not len(rows):
        return None
    species = census.species_of[rows]
    lowest = np.full(len(is_neutral), np.inf)
    np.minimum.at(lowest, species, census.energies[rows] / census.sizes()[species])
    present = np.flatnonzero(np.isfinite(lowest))
    shares = census.shares()[present]

    known, values = np.zeros(N_ELEMENTS, bool), np.zeros(N_ELEMENTS)
    known[list(references)], values[list(references)] = True, list(references.values())
    binding = lowest[present] - shares @ values
    covered = shares @ (~known).astype(float) == 0
    if covered.any() and not _MOST_BOUND < binding[covered].min() < _LEAST_BOUND:
        return f"its most stable structure would have {binding[covered].min():+.4g} eV per atom"

    # A rare element hardly shows in the mean, but does in a fit of a value for each element.
    binding = np.where(covered, binding.clip(max=_LEAST_BOUND), binding)
    normal = (shares.T @ shares).toarray()
    ridge = np.diag(np.where(known, 1e-2 * normal.diagonal(), 0))
    shifts = np.linalg.lstsq(normal + ridge, shares.T @ binding, rcond=1e-12)[0] * known
    if abs(shifts[worst := int(abs(shifts).argmax())]) > _MAX_SHIFT:
        return f"a bound {chemical_symbols[worst]} atom would have {shifts[worst]:+.4g} eV"
    return None
