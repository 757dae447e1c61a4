"""A frame's structure and labels are checked and converted to eV and Å here, once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import voigt_6_to_full_3x3_stress

from ..units import conversion
from .electronic import MULTIPLICITY, State, state_of
from .frame import LENGTH, Frame
from .keys import Keys
from .label_units import length_unit, unit_of
from .labels import DIPOLE, ENERGY, FORCES, LABELS, STRESS, Label
from .limits import N_ELEMENTS
from .options import Options, is_none, spelled

NO_WEIGHT = "give it a weight of 0"  # a reason in `Reading.left_out`

_FREE_ENERGY = "free_energy"
_MAX_SMEARING = 0.05  # eV per atom. A free energy further from the energy is something else.
_MAX_RELAXED_FORCE = 0.1  # eV/Å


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
    if not 0 < atoms.numbers.min() <= atoms.numbers.max() < N_ELEMENTS:
        raise ValueError(f"{atoms.get_chemical_formula()} has an element outside H to Es")
    if not atoms.cell.array[atoms.pbc].any(axis=1).all():
        raise ValueError(f"pbc is {atoms.pbc.tolist()}, but a periodic direction has no vector")


def read_frame(frame: Frame, keys: Keys, options: Options) -> Reading:
    """Read the state and the labels of a frame whose lengths are converted already."""
    fields, found = frame.fields, keys.find(frame.fields)
    state = state_of(frame.atoms, fields, options.charge_key, options.spin_key)
    if MULTIPLICITY in frame.doubts and not state.multiplicity and not is_none(options.spin_key):
        raise ValueError(frame.doubts[MULTIPLICITY])
    used = state.charge_field, state.spin_field, frame.unit_fields.get(LENGTH)
    reading = Reading(state, used=[name for name in used if name])
    if frame.failure:
        return reading
    for name, key in found.labels.items():
        label, weight_fields = LABELS[name], found.weights.get(name, [])
        weight = math.prod(_weight(each, fields[each]) for each in weight_fields)
        if label is ENERGY and options.energy_key is None and weight != 0:
            key = _energy_key(key, frame, FORCES.name in found.labels, keys)
        reading.used += [key, *weight_fields]
        if weight == 0:  # before the value is looked at, which is only a placeholder
            reading.left_out[name] = NO_WEIGHT
            continue
        value = _numbers(label, key, fields[key], frame)
        if label is STRESS and (not frame.atoms.pbc.any() or frame.atoms.cell.volume < 1e-12):
            reading.left_out[name] = "have no periodic cell"
        elif label is DIPOLE and frame.atoms.pbc.any():
            reading.left_out[name] = "are periodic"
        else:
            unit, unit_fields = unit_of(label, key, frame, options, found.labels.get(ENERGY.name))
            reading.used += unit_fields
            reading.labels[name] = value * _factor(label, key, unit, frame, options)
            reading.sources[name] = key, unit
            if weight != 1:
                reading.weights[name] = weight
    if options.checks_labels and _has_placeholder_stress(reading.labels):
        for entries in (reading.labels, reading.sources, reading.weights):
            entries.pop(STRESS.name, None)
        reading.left_out[STRESS.name] = "give exactly 0 for it, though they are not relaxed"
    return reading


def _weight(name: str, raw: Any) -> float:
    try:
        weight = float(np.asarray(raw, float).item())
    except (TypeError, ValueError):
        weight = math.nan
    if not 0 <= weight < math.inf:
        raise ValueError(f"{name} is {raw}, but a weight must be one number of 0 or more")
    return weight


def _energy_key(key: str, frame: Frame, has_forces: bool, keys: Keys) -> str:
    """Return the field of the energy that the forces belong to, which is one for a whole file.

    With smearing that is ASE's `free_energy`, and its `energy` is extrapolated to no smearing.
    """
    if key != ENERGY.name:
        return key
    energy, free = frame.fields[key], frame.fields.get(_FREE_ENERGY)
    has_both = isinstance(energy, float) and isinstance(free, float)
    if has_both and (has_forces or keys.energy_key == _FREE_ENERGY):
        is_near = abs(energy - frame.fields[_FREE_ENERGY]) < _MAX_SMEARING * len(frame.atoms)
        if frame.is_output or is_near:
            key = _FREE_ENERGY
    if (has_both and energy == free) or len(frame.atoms) == 1:
        return key  # Isolated atoms are often computed apart, without smearing.
    keys.energy_key = keys.energy_key or key
    if key != keys.energy_key:
        raise ValueError(
            f"its energy would be taken from {key}, and that of earlier frames from "
            f"{keys.energy_key}; name one for all with {spelled('energy_key')}"
        )
    return key


def _has_placeholder_stress(labels: Mapping[str, np.ndarray]) -> bool:
    """Say whether the stress is exactly 0, although the forces show that nothing is relaxed."""
    if STRESS.name not in labels or FORCES.name not in labels:
        return False
    return (
        not labels[STRESS.name].any() and float(abs(labels[FORCES.name]).max()) > _MAX_RELAXED_FORCE
    )


def _factor(label: Label, key: str, unit: str, frame: Frame, options: Options) -> float:
    """Return what a field's values are multiplied by, to have the label's unit and sign."""
    # The outputs of programs have signs of their own, as they have units.
    sign = 1 if frame.is_output else options.sign_of(label.name)
    if not label.is_opposite(key):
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
