"""Structures are read for prediction here, with everything else that their file says of them."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress

from ..units import conversion, is_energy, to_ase
from .bonds import bare_copy
from .conversion import convert_lengths, read_frame
from .electronic import MULTIPLICITY, count_protons, lowest_multiplicity, state_of
from .formats import frames
from .frame import Frame, naming_frame
from .keys import Keys
from .labels import GIBBS, IMPORTED, STRESS, may_be_per_atom, words_of
from .options import Options, is_none
from .own_labels import numbers_in
from .table import Table, is_table

_IMPORTED = [label.name for label in IMPORTED]


@dataclass(frozen=True)
class Sample:
    """A sample is one structure of a file.

    Attributes:
        origin: the file, and the frame or row.
        atoms: the structure in Å, with the file's other fields as they are in `info` and `arrays`.
        structure: what a model is given: the same, with only its charge, spin and bonds.
        labels: the labels that were asked for, in ASE's units and shapes.
        spellings: the text of fields exactly as it stands in an extxyz file.
        fault: why there is nothing to predict.
        left_out: why the labels cannot be trusted, and were not read.
    """

    origin: str
    atoms: Atoms
    structure: Atoms
    labels: dict[str, Any] = field(default_factory=dict)
    spellings: Mapping[str, str] = field(default_factory=dict)
    fault: str | None = None
    left_out: str | None = None


def read_structures(path: str | os.PathLike[str]) -> Iterator[Atoms]:
    """Yield the structures of any file that `savenet import` reads, or of a CSV file of SMILES."""
    return (sample.atoms for sample in samples(Path(path), Options()))


def samples(
    path: Path, options: Options, targets: Mapping[str, str | None] | None = None
) -> Iterator[Sample]:
    """Yield a file's samples. `targets` are the labels to look for, each with its default unit.

    The labels that an import knows are found as in an import, and others by their name.
    """
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    targets = targets or {}
    if is_table(path):
        yield from _from_table(Table(path), options, targets)
        return
    unwanted: Any = {f"{name}_key": "none" for name in _IMPORTED if name not in targets}
    keys, count = Keys(replace(options, **unwanted)), 0
    with naming_frame(path, lambda: count):
        for frame in frames(path, options):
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
    atoms = frame.atoms
    convert_lengths(frame, options)
    structure = bare_copy(atoms)  # before a field of the user's can take the place of its bonds
    _attach(frame.fields, frame.per_atom, atoms)
    labels = {} if frame.failure else _named_labels(frame, options, targets)
    if options.energy_key is None:
        # A field that is a target of its own, as QM9's energies are, is not ASE's energy.
        taken = {name.lower() for name in labels}
        if "energy_u0" in taken:
            taken |= {name.lower() for name in frame.fields if "energy" in words_of(name)}
        frame.fields = {
            name: value
            for name, value in frame.fields.items()
            if name.lower() not in taken or "energy" not in words_of(name)
        }

    reading = read_frame(frame, keys, options)
    for name, value in reading.labels.items():
        labels[name] = full_3x3_to_voigt_6_stress(value) if name == STRESS.name else value
    structure.info |= reading.state.as_info()
    if targets and len(atoms):  # labels belong to the state that training would give them
        lowest = lowest_multiplicity(count_protons(atoms), reading.state.charge or 0)
        structure.info.setdefault(MULTIPLICITY, lowest)
    fault = None if len(atoms) else frame.failure
    return Sample(origin, atoms, structure, labels, frame.spellings, fault, frame.failure)


def _attach(fields: Mapping[str, Any], per_atom: Mapping[str, bool], atoms: Atoms) -> None:
    """Put the fields into `atoms.arrays` and `atoms.info`, in place of a calculator."""
    atoms.calc = None
    for name, value in fields.items():
        if name in atoms.arrays:
            continue
        if (
            per_atom.get(name, may_be_per_atom(name))
            and name not in atoms.info
            and np.shape(value)[:1] == (len(atoms),)
        ):
            atoms.arrays[name] = np.asarray(value)
        elif isinstance(value, np.ndarray) and value.shape[:1] == (1,):
            atoms.info[name] = value[0]  # without SchNetPack's axis for the batch
        else:
            atoms.info[name] = value


def _named_labels(
    frame: Frame, options: Options, targets: Mapping[str, str | None]
) -> dict[str, Any]:
    """Return the targets that an import does not know, from the fields with their names."""
    labels, by_name = {}, {name.lower(): name for name in frame.fields}
    if "free_energy" in by_name and "energy_u0" in by_name:
        by_name.setdefault(GIBBS, by_name["free_energy"])
    for name, trained_unit in targets.items():
        if name not in _IMPORTED and (key := by_name.get(name.lower())):
            given = options.energy_unit if is_energy(trained_unit) else None
            unit = frame.field_units.get(key) or given or trained_unit
            factor = conversion(unit, trained_unit or unit) * to_ase(trained_unit)
            if not np.isnan(values := numbers_in(key, frame.fields[key])).all():
                labels[name] = values * factor
    return labels


def _from_table(
    table: Table, options: Options, targets: Mapping[str, str | None]
) -> Iterator[Sample]:
    """Yield a sample for each row of a table of SMILES."""
    for key in (options.charge_key, options.spin_key):
        if key and not is_none(key) and key.lower() not in map(str.lower, table.columns):
            raise ValueError(
                f"{table.path} has no column {key!r}. Its columns are: {', '.join(table.columns)}"
            )
    if len(targets) > 1:  # A lone target may be the only column of numbers, whatever its name.
        present = {name.lower() for name in table.columns}
        places = {x: table.target_column(x, x) for x in targets if x.lower() in present}
    else:
        places = {name: table.target_column(name) for name in targets}
    columns = {name: iter(table.numbers(place)) for name, place in places.items()}
    for number, cells in table.cells():
        fields = {name: cell for name, cell in zip(table.columns, cells, strict=False) if name}
        try:
            atoms, fault = table.molecule(cells), None
            stated = atoms.info | {name: cell for name, cell in fields.items() if cell}
            structure = bare_copy(atoms)
            state = state_of(atoms, stated, options.charge_key, options.spin_key)
            structure.info |= state.as_info()
        except ValueError as error:
            atoms, structure, fault = Atoms(), Atoms(), str(error)
        atoms.info |= fields
        values = {name: next(column) for name, column in columns.items()}
        labels = {name: x * to_ase(targets[name]) for name, x in values.items() if x is not None}
        yield Sample(f"{table.path}, row {number}", atoms, structure, labels, fault=fault)
