"""Two nuclei repel each other by the screened potential of Ziegler, Biersack and Littmark."""

import math
from typing import Any

from ase import units

# The screening function is a sum of exponentials with these weights and decay rates.
_WEIGHTS = 0.18175, 0.50986, 0.28022, 0.02817
_RATES = 3.19980, 0.94229, 0.40290, 0.20162
_LENGTH = 0.46850  # Å


def zbl_energy(first: Any, second: Any, distances: Any) -> Any:
    """Return the energies in eV of pairs with these atomic numbers and distances in Å.

    The arguments are all arrays, or all tensors.
    """
    scaled = distances * (first**0.23 + second**0.23) / _LENGTH
    terms = (w * math.e ** (-rate * scaled) for w, rate in zip(_WEIGHTS, _RATES, strict=True))
    return units.Hartree * units.Bohr * first * second / distances * sum(terms)


def zbl_force(first: Any, second: Any, distances: Any) -> Any:
    """Return the size of that repulsion in eV/Å, by a central difference."""
    step = 1e-4 * distances
    nearer, farther = (zbl_energy(first, second, distances + each) for each in (-step, step))
    return (nearer - farther) / (2 * step)
