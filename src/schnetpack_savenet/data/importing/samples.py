"""Structures to predict, with everything else that their file says of them."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress

from ...units import conversion, is_energy, to_ase
from ..qm9 import GIBBS
from .keys import Keys, words_of
from .labels import STANDARD, label_of, length_unit, unit_of
from .options import Options
from .readers import Frame, frames, naming_frame
from .table import Table

_PER_ATOM = {"energies", "charges", "magmoms", "stresses"}
_LABELS = ("energy", "forces", "stress", "dipole")


@dataclass(frozen=True)
class Sample:
    origin: str  # the file, and the frame or row
    atoms: Atoms  # in Å, with the file's other fields in `info` and `arrays`, in the file's units
    labels: dict[str, Any]  # in ASE's units and shapes


def read_structures(path: str | os.PathLike[str]) -> Iterator[Atoms]:
    """The structures of any file that `savenet import` reads, or of a CSV file of SMILES."""
    return (sample.atoms for sample in samples(Path(path), Options()))


def samples(
    path: Path, options: Options, targets: Mapping[str, str | None] | None = None
) -> Iterator[Sample]:
    """`targets` are the labels to look for, each with its unit if the file states none.

    ASE's energy, forces, stress and dipole are found as in an import, and others by their name.
    """
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    targets = targets or {}
    if path.suffix.lower() in (".csv", ".tsv"):
        yield from _from_table(Table(path), targets)
        return
    unwanted: Any = {f"{name}_key": "none" for name in _LABELS if name not in targets}
    keys, count = Keys(replace(options, **unwanted)), 0
    with naming_frame(path, lambda: count):
        for frame in frames(path):
            sample = _sample(f"{path}, frame {count + 1}", frame, keys, options, targets)
            count += 1
            yield sample
    if not count:
        raise ValueError(f"{path} holds no frames")
    for quantity in keys.missing():
        given = getattr(options, f"{quantity}_key")
        raise ValueError(f"{path} has no field {given!r}. {keys.listing()}")


def _sample(
    origin: str, frame: Frame, keys: Keys, options: Options, targets: Mapping[str, str | None]
) -> Sample:
    atoms, fields = frame.atoms, dict(frame.fields)
    atoms.calc = None
    if (scale := conversion(length_unit(frame, options), "Ang")) != 1:
        atoms.arrays["positions"], atoms.cell = atoms.positions * scale, atoms.cell * scale
    for name, value in fields.items():
        per_atom = name in _PER_ATOM or words_of(name) & {"force", "forces"}
        if name not in atoms.arrays:
            one_each = per_atom and np.shape(value)[:1] == (len(atoms),)
            if not one_each and isinstance(value, np.ndarray) and value.shape[:1] == (1,):
                value = value[0]  # SchNetPack's axis for the batch
            (atoms.arrays if one_each else atoms.info)[name] = value

    labels, by_name = {}, {name.lower(): name for name in fields}
    if "free_energy" in by_name and "energy_u0" in by_name:
        by_name.setdefault(GIBBS, by_name["free_energy"])
    for name in (each for each in targets if each not in _LABELS and each.lower() in by_name):
        key = by_name[name.lower()]
        given = options.energy_unit if is_energy(targets[name]) else None
        unit = frame.units.get(key) or given or targets[name]
        labels[name] = np.asarray_chkfinite(fields[key], float) * to_ase(unit)
    if any("energy" in words_of(name) for name in labels) and options.energy_key is None:
        fields = {k: v for k, v in fields.items() if "energy" not in words_of(k)}  # as in QM9

    for quantity, key in keys.find(fields).items():
        label = label_of(quantity, key, fields[key], unit_of(quantity, key, frame, options), atoms)
        if quantity not in _LABELS:
            atoms.info[STANDARD[quantity][0]] = float(label[0])  # type: ignore[index]
        elif label is not None:
            labels[quantity] = full_3x3_to_voigt_6_stress(label) if quantity == "stress" else label
    return Sample(origin, atoms, labels)


def _from_table(table: Table, targets: Mapping[str, str | None]) -> Iterator[Sample]:
    """A row whose SMILES is bad has no atoms, and the cause in `info["error"]`."""
    columns = {name: iter(table.numbers(table.target_column(name))) for name in targets}
    for number, cells in table.cells():
        try:
            atoms = table.molecule(cells)
        except ValueError as error:
            atoms = Atoms(info={"error": str(error)})
        atoms.info |= {name: cell for name, cell in zip(table.columns, cells, strict=False) if name}
        labels = {name: next(column) * to_ase(targets[name]) for name, column in columns.items()}
        yield Sample(f"{table.path}, row {number}", atoms, labels)
