"""Two nuclei repel each other by the screened potential of Ziegler, Biersack and Littmark."""

from collections.abc import Callable
from typing import Any

import numpy as np
from ase import units

# The screening function is a sum of exponentials with these weights and decay rates.
_WEIGHTS = 0.18175, 0.50986, 0.28022, 0.02817
_RATES = 3.19980, 0.94229, 0.40290, 0.20162
_LENGTH = 0.46850  # Å


def screening(numbers: Any) -> Any:
    """Return what nuclei with these atomic numbers add to a pair's inverse screening length."""
    return numbers**0.23 / _LENGTH


def screened(charges: Any, screenings: Any, distances: Any, exp: Callable[[Any], Any]) -> Any:
    """Return the energies of pairs in eV, for arrays or tensors.

    Args:
        charges: the product of the two atomic numbers.
        screenings: the sum of their `screening`.
        distances: in Å.
        exp: the exponential function for that kind of array.
    """
    scaled = distances * screenings
    terms = (w * exp(-rate * scaled) for w, rate in zip(_WEIGHTS, _RATES, strict=True))
    return units.Hartree * units.Bohr * charges / distances * sum(terms)


def zbl_energy(first: Any, second: Any, distances: Any) -> Any:
    """Return the energies in eV of pairs with these atomic numbers and distances in Å."""
    return screened(first * second, screening(first) + screening(second), distances, np.exp)


def zbl_force(first: Any, second: Any, distances: Any) -> Any:
    """Return the size of that repulsion in eV/Å, by a central difference."""
    step = 1e-4 * distances
    nearer, farther = (zbl_energy(first, second, distances + each) for each in (-step, step))
    return (nearer - farther) / (2 * step)
