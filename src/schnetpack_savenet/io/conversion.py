"""A frame's structure and labels are checked and converted to eV and Å here, once."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import voigt_6_to_full_3x3_stress

from ..units import conversion
from .electronic import State, state_of
from .frame import LENGTH, Frame
from .keys import Keys
from .labels import DIPOLE, ENERGY, FORCES, LABELS, STRESS, Label, words_of
from .options import Options, spelled

_MAX_SMEARING = (
    0.05  # eV per atom. A free energy that is further from the energy is something else.
)


@dataclass
class Reading:
    """This is what a frame says, in ASE's units. The dictionaries are by the labels' names.

    Attributes:
        state: the total charge and the multiplicity.
        labels: the values, in SchNetPack's shapes.
        weights: the weights in the loss, where they are not 1.
        sources: the field and the unit that each label came from.
        left_out: why a label that the frame has cannot be used.
        used: the names of all fields that were read.
    """

    state: State
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)
    sources: dict[str, tuple[str, str]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    used: list[str] = field(default_factory=list)


def length_unit(frame: Frame, options: Options) -> str:
    return frame.units.get(LENGTH) or options.length_unit or "Ang"


def convert_lengths(frame: Frame, options: Options) -> None:
    """Put the frame's positions and cell in Å."""
    if (scale := conversion(length_unit(frame, options), "Ang")) != 1:
        frame.atoms.arrays["positions"] = frame.atoms.positions * scale
        frame.atoms.cell = frame.atoms.cell * scale


def check_structure(atoms: Atoms) -> None:
    """Refuse a structure that nothing can be trained on."""
    if len(atoms) == 0:
        raise ValueError("it has no atoms")
    if not np.isfinite(atoms.positions).all() or not np.isfinite(atoms.cell.array).all():
        raise ValueError("its positions or cell hold NaN or infinity")
    if not 0 < atoms.numbers.min() <= atoms.numbers.max() < 100:
        raise ValueError(f"{atoms.get_chemical_formula()} has an element outside H to Es")
    if not atoms.cell.array[atoms.pbc].any(axis=1).all():
        raise ValueError(f"pbc is {atoms.pbc.tolist()}, but a periodic direction has no vector")


def read_frame(frame: Frame, keys: Keys, options: Options) -> Reading:
    """Read the state and the labels of a frame whose lengths are converted already."""
    fields, found = frame.fields, keys.find(frame.fields)
    state = state_of(frame.atoms, fields, options.charge_key, options.spin_key)
    reading = Reading(state, used=[name for name in (state.charge_field, state.spin_field) if name])
    if frame.failure:
        return reading
    for name, key in found.labels.items():
        label, weight_fields = LABELS[name], found.weights.get(name, [])
        weight = math.prod(_weight(each, fields[each]) for each in weight_fields)
        if label is ENERGY and options.energy_key is None and FORCES.name in found.labels:
            key = _force_consistent(key, frame)
        reading.used += [key, *weight_fields]
        if weight == 0:  # before the value is looked at, which is only a placeholder
            reading.left_out[name] = "give it a weight of 0"
            continue
        value, unit = _numbers(label, key, fields[key], frame), unit_of(label, key, frame, options)
        if label is STRESS and (not frame.atoms.pbc.any() or frame.atoms.cell.volume < 1e-12):
            reading.left_out[name] = "have no periodic cell"
        elif label is DIPOLE and frame.atoms.pbc.any():
            reading.left_out[name] = "are periodic"
        else:
            reading.labels[name] = value * _factor(label, key, unit, frame, options)
            reading.sources[name] = key, unit
            if weight != 1:
                reading.weights[name] = weight
    return reading


def _weight(name: str, raw: Any) -> float:
    try:
        weight = float(np.asarray(raw, float).item())
    except (TypeError, ValueError):
        weight = math.nan
    if not 0 <= weight < math.inf:
        raise ValueError(f"{name} is {raw}, but a weight must be one number of 0 or more")
    return weight


def _force_consistent(key: str, frame: Frame) -> str:
    """Return the field of the energy that the forces belong to.

    With smearing that is ASE's `free_energy`, and its `energy` is extrapolated to no smearing.
    """
    energy, free = frame.fields[key], frame.fields.get("free_energy")
    if key != "energy" or not isinstance(energy, float) or not isinstance(free, float):
        return key
    is_near = abs(energy - free) < _MAX_SMEARING * len(frame.atoms)
    return "free_energy" if frame.is_output or is_near else key


def _is_opposite(label: Label, key: str) -> bool:
    return bool(words_of(key) & label.opposites)


def unit_of(label: Label, key: str, frame: Frame, options: Options) -> str:
    """Return the unit that the file states, else the user's, else that which the others imply."""
    if stated := frame.field_units.get(key):
        return stated
    if label is STRESS and _is_opposite(label, key):
        label = ENERGY
    if unit := frame.units.get(label.name) or getattr(options, f"{label.name}_unit"):
        return str(unit)
    length = length_unit(frame, options)
    if label is DIPOLE:
        return f"e {_spelled_out(length, 'Ang', 'Bohr')}"
    energy = frame.units.get(ENERGY.name) or options.energy_unit
    if energy is None and ENERGY.name in frame.units:
        raise ValueError(
            "the file does not state its unit of energy: give it, such as kcal/mol or eV, with "
            + spelled("energy_unit")
        )
    if label is ENERGY:
        return energy or "eV"
    energy, length = _spelled_out(energy or "eV", "eV", "Ha"), _spelled_out(length, "Ang", "Bohr")
    return f"{energy}/{length}" if label is FORCES else f"{energy}/{length}^3"


def _spelled_out(unit: str, like: str, atomic: str) -> str:
    """Return `atomic` in place of "a.u.", which cannot be a part of another unit."""
    return atomic if conversion(unit, like) == conversion(atomic, like) else unit


def _factor(label: Label, key: str, unit: str, frame: Frame, options: Options) -> float:
    # The outputs of programs have signs of their own, as they have units.
    sign = 1 if frame.is_output else options.sign_of(label.name)
    if not _is_opposite(label, key):
        return sign * conversion(unit, label.unit)
    if label is STRESS:
        return -sign * conversion(unit, "eV") / frame.atoms.cell.volume
    return -sign * conversion(unit, label.unit)


def _numbers(label: Label, key: str, raw: Any, frame: Frame) -> np.ndarray:
    """Return a field's value in the label's stored shape."""
    try:
        value = np.array(raw.replace(",", " ").split() if _is_list(raw) else raw, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{key} is {raw!r}, which is not made of numbers") from None
    if not np.isfinite(value).all():
        raise ValueError(f"{key} holds NaN or infinity")
    shape = label.stored_shape(len(frame.atoms))
    if label is STRESS and value.shape in ((6,), (1, 6)):
        value = voigt_6_to_full_3x3_stress(value.ravel())
    size = math.prod(shape)
    if value.shape not in (shape, shape[1:], (size,), (1, size)) or value.size != size:
        expected = {
            FORCES: f"{shape}",
            STRESS: "6 or 9 components",
            DIPOLE: "one vector of 3 for the whole structure",
        }.get(label, "one number")
        raise ValueError(f"{key} has shape {value.shape}, but the {label.name} must be {expected}")
    value = value.reshape(shape)
    return (value + value.mT) / 2 if label is STRESS else value


def _is_list(raw: Any) -> bool:
    """Say whether this is text with several numbers, as in a data field of an SDF file."""
    return isinstance(raw, str) and len(raw.split()) > 1
