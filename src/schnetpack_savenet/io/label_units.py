"""The unit of each label is settled here, from what the file states and what the user gives."""

import re
from functools import cache

from ..units import conversion, converts, is_atomic, is_unit_word
from .frame import LENGTH, REF, Frame
from .labels import DIPOLE, ENERGY, FORCES, LABELS, STRESS, Label
from .options import Options, spelled


def length_unit(frame: Frame, options: Options) -> str:
    """Return the unit of the frame's positions and cell."""
    return frame.units.get(LENGTH) or options.length_unit or "Ang"


def unit_of(
    label: Label, key: str, frame: Frame, options: Options, energy_key: str | None
) -> tuple[str, list[str]]:
    """Return the unit of the field `key`, and the names of the fields that state it.

    That is the unit that the file states, else the user's, else that which the others imply.
    `energy_key` is the field that the frame's energy is read from.
    """
    if label is STRESS and label.is_opposite(key):
        label = ENERGY  # a virial
    option = f"{label.name}_unit"
    given = getattr(options, option)
    if unit := _own_unit(label, key, frame, given):
        return unit, _stating(frame, key)

    prefix = REF if _has_ref_units(key) else ""
    stated = {**frame.units, **frame.ref_units} if prefix else frame.units
    if unit := stated.get(label.name):
        return unit, _stating(frame, label.name, prefix + label.name)
    if given:
        return str(given), []

    energy = stated.get(ENERGY.name) or options.energy_unit
    if energy is None and (doubt := _doubt(label, key, frame, energy_key)):
        raise ValueError(f"{doubt}; give the unit of {key} with {spelled(option)}")
    if energy is None and ENERGY.name in stated and label is not DIPOLE:
        raise ValueError(
            "the file does not state its unit of energy: give it, such as kcal/mol or eV, with "
            + spelled("energy_unit")
        )
    unit = _implied(label, energy or "eV", stated.get(LENGTH) or length_unit(frame, options))
    return unit, _stating(frame, ENERGY.name, prefix + ENERGY.name, prefix + LENGTH)


def _stating(frame: Frame, *keys: str) -> list[str]:
    return [frame.unit_fields[key] for key in keys if key in frame.unit_fields]


def _has_ref_units(key: str) -> bool:
    """Say whether a field's name starts with `REF` exactly once."""
    return key.lower().startswith(REF) and not key.lower().startswith(REF + REF)


def _implied(label: Label, energy: str, length: str) -> str:
    """Return the unit of a label that is made of these units of energy and length."""
    # "a.u." cannot be a part of another unit.
    energy = "Ha" if is_atomic(energy) else energy
    length = "Bohr" if is_atomic(length) else length
    implied = {
        ENERGY: energy,
        FORCES: f"{energy}/{length}",
        STRESS: f"{energy}/{length}^3",
        DIPOLE: f"e {length}",
    }
    return implied[label]


def _doubt(label: Label, key: str, frame: Frame, energy_key: str | None) -> str | None:
    """Say why a field without a stated unit may not be in the default one, if it may not."""
    if key in frame.doubts:
        return frame.doubts[key]
    # Beside an input's units, only the predictions themselves are sure to be in ASE's.
    if frame.ref_units and not _has_ref_units(key) and key not in LABELS:
        source = frame.unit_fields[REF + next(iter(frame.ref_units))]
        return f"{source} may or may not hold for {key}"
    if label is DIPOLE or energy_key is None:
        return None
    if _has_ref_units(energy_key) and ENERGY.name in frame.ref_units:
        return None
    energy = _own_unit(ENERGY, energy_key, frame, None)
    if energy and conversion(energy, "eV") != 1:
        return f"{energy_key} is in {energy}, and {key} states no unit"
    return None


def _own_unit(label: Label, key: str, frame: Frame, given: str | None) -> str | None:
    """Return the unit that the field's name or the file states for this field alone."""
    if key in frame.field_units:
        return frame.field_units[key]
    words = _unit_words(key)
    if not words:
        return None
    quotient = "/".join(words)
    for unit in (quotient, f"{quotient}^3", " ".join(words), f"e {quotient}"):
        if converts(unit, label.unit):
            return unit
    if given is None:
        raise ValueError(
            f"the name {key} holds {quotient}, which is no unit of the {label.name}; give the "
            f"unit with {spelled(f'{label.name}_unit')}"
        )
    return None


@cache
def _unit_words(key: str) -> tuple[str, ...]:
    """Return the units in a name such as `forces_kcal_per_mol_A`, in their order."""
    words = [word.removesuffix("3") for word in re.split(r"[\W_]+", key)]
    # "Atomic" is more likely to mean per atom, and "mol" alone a molecule.
    words = [word for word in words if is_unit_word(word) and word.lower() != "atomic"]
    while words and (len(words[0]) == 1 or words[0].lower() == "mol"):
        words.pop(0)
    if words and words[0].lower() in ("kcal", "kj") and "mol" not in map(str.lower, words):
        words.insert(1, "mol")
    return tuple(words)
