"""Records are written as extxyz here. ASE reads the standard names back as a calculator's."""

from pathlib import Path

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian
from ase.stress import voigt_6_to_full_3x3_stress

from .. import comments
from ..labels import STRESS
from .record import Chunks, Record, Units

CONSTRAINTS = (FixAtoms, FixCartesian)  # those that the column `move_mask` can hold

# By NumPy's kind of data, these are a column's type and its format.
_COLUMNS = {"f": ("R", "%16.8f"), "i": ("I", "%8d"), "u": ("I", "%8d")}


def write(path: Path, chunks: Chunks, units: Units) -> None:
    """Write the records to an extxyz file, a chunk at a time."""
    with path.open("w", encoding="utf-8") as file:
        for chunk in chunks:
            file.write("".join(map(_frame, chunk)))
            file.flush()


def _frame(record: Record) -> str:
    atoms = record.atoms
    columns = {"species": np.array(atoms.get_chemical_symbols(), str), "pos": atoms.positions}
    if (free := _move_mask(atoms)) is not None:
        columns["move_mask"] = free
    properties, formats, blocks = [], [], []
    for name, values in (columns | record.arrays).items():
        values = np.asarray(values)
        values = values.reshape(len(atoms), int(np.prod(values.shape[1:])))
        kind, form = _COLUMNS.get(values.dtype.kind, ("S", "%-2s"))
        if values.dtype == bool:
            kind, values = "L", np.where(values, "T", "F")
        properties.append(f"{name}:{kind}:{values.shape[1]}")
        formats += [form] * values.shape[1]
        blocks.append(values.astype(object))

    fields = {"Lattice": atoms.cell.array.ravel()} if atoms.cell.any() else {}
    fields |= {"Properties": ":".join(properties)} | record.info | {"pbc": atoms.pbc}
    if STRESS.name in fields:
        fields[STRESS.name] = voigt_6_to_full_3x3_stress(fields[STRESS.name]).ravel()
    for name in record.info.keys() - record.spellings.keys():
        if isinstance(fields[name], np.ndarray) and fields[name].shape == (3, 3):
            fields[name] = fields[name].ravel()
    lines = (" ".join(formats) + "\n") * len(atoms) % tuple(np.hstack(blocks).ravel())
    return f"{len(atoms)}\n{comments.compose(fields, record.spellings)}\n{lines}"


def _move_mask(atoms: Atoms) -> np.ndarray | None:
    free = np.ones((len(atoms), 3), bool)
    for constraint in atoms.constraints:
        if isinstance(constraint, FixAtoms):
            free[constraint.index] = False
        elif isinstance(constraint, FixCartesian):
            free[constraint.index] &= ~constraint.mask
    if free.all():
        return None
    return free[:, 0] if (free == free[:, :1]).all() else free
