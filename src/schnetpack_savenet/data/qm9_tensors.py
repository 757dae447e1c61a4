"""QM9's polarizability tensors, turned into the frame of its coordinates.

`qm9pack` has them in Gaussian's standard orientation, and the coordinates in another. Without
symmetry, that orientation has the principal axes of the nuclear charges as x, y and z, longest
first. The signs below were inferred from the data: of the rules tried, this one agrees best with a
model of interacting dipoles, and gets about six molecules in seven right.
Symmetric molecules follow other rules, and are left out.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from tqdm import tqdm

from . import qm9
from .generated import GeneratedData
from .writing import database_writer

_MIN_SKEW = 0.5  # e Å³. A third moment is zero along an axis that symmetry reverses.
_MIN_GAP = 0.02  # between second moments, relative


def standard_axes(atoms: Atoms) -> np.ndarray | None:
    """As columns, or None where they are in doubt."""
    charges = atoms.numbers
    centered = atoms.positions - charges @ atoms.positions / charges.sum()
    moments, axes = (each[..., ::-1] for each in np.linalg.eigh(centered.T * charges @ centered))
    skew = charges @ (centered @ axes) ** 3
    if np.abs(skew).min() < _MIN_SKEW or (moments[1:] > (1 - _MIN_GAP) * moments[:-1]).any():
        return None
    _, y, z = (axes * np.sign(skew)).T
    return np.column_stack([np.cross(y, z), y, z])


def tensors(stride: int = 1) -> Iterator[tuple[Atoms, np.ndarray]]:
    """Of every `stride`-th molecule, in cubic Bohr."""
    stored = qm9.rows("polarizability")  # in the same order, but of all molecules
    for row in islice(qm9.rows("part1", "part2", "part3"), 0, None, stride):
        entry = next(each for each in stored if each["XYZ_file"] == row["XYZ_file"])
        if (axes := standard_axes(atoms := qm9.atoms_of(row))) is not None:
            names = [[f"A_{min(a, b)}{max(a, b)}" for a in "xyz"] for b in "xyz"]
            tensor = np.array([[entry[name] for name in each] for each in names], float)
            yield atoms, axes @ tensor @ axes.T


class QM9Tensors(GeneratedData):
    name = "QM9's polarizability tensors"

    def __init__(self, stride: int = 1, **options: Any) -> None:
        """Takes every `stride`-th molecule. The `options` are the arguments of `GeneratedData`."""
        self.stride = stride
        super().__init__(["qm9 tensors", stride], **options)

    def write(self, path: Path) -> None:
        with database_writer(path, {"polarizability": "a0 a0 a0"}) as (database, _):
            for atoms, tensor in tqdm(tensors(self.stride), "Building QM9", unit=" molecules"):
                database.write(atoms, data={"polarizability": tensor[None]})
