"""A frame may state its units in fields such as `energy_unit=Hartree` or `units=atomic`."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...units import conversion, converts, is_unit_word
from ..frame import LENGTH, REF, Frame
from ..labels import DIPOLE, ENERGY, FORCES, IMPORTED, words_of
from ..options import Options, spelled

_UNIT_WORDS = {"unit", "units"}
# These are the words that say what a unit is of.
_QUANTITIES = {word: label.name for label in IMPORTED for word in label.aliases}
_QUANTITIES |= {"e": ENERGY.name, "energies": ENERGY.name, "f": FORCES.name, "d": DIPOLE.name}
_QUANTITIES |= dict.fromkeys(
    [
        *("length", "lengths", "distance", "distances", "r", "xyz", "geometry"),
        *("pos", "position", "positions", "coord", "coords", "coordinate", "coordinates"),
    ],
    LENGTH,
)
_SYSTEMS = {
    **dict.fromkeys(["atomic", "au", "a.u."], ("Ha", "Bohr")),
    **dict.fromkeys(["metal", "ase"], ("eV", "Ang")),
    "real": ("kcal/mol", "Ang"),
}


def is_unit_field(name: str) -> bool:
    """Say whether a field with this name states a unit."""
    return bool(words_of(name) & _UNIT_WORDS)


def read_stated_units(frame: Frame, options: Options) -> None:
    """Give a frame the units that its fields state. Those that it has already are kept."""
    units: dict[str, str] = {}
    field_units, sources = {}, {}
    for source, subject, unit in _statements(frame.fields, options):
        prefix = REF if source.lower().startswith(REF) else ""
        names = [name for name in frame.fields if words_of(name) == subject]
        quantity = _quantity(subject - words_of(prefix))
        for name in names:
            field_units[name], sources[name] = unit, source
        if quantity is not None and prefix + quantity not in frame.units:
            units[prefix + quantity], sources[prefix + quantity] = unit, source
        if quantity is None and not names:
            _doubt_stray_unit(frame, f"{source}={unit}", unit, options)
    for name, flag, unit in _trailing_units(frame.fields):
        field_units[name], sources[name] = unit, flag

    frame.units = {k: unit for k, unit in units.items() if not k.startswith(REF)} | {**frame.units}
    frame.ref_units = {k.removeprefix(REF): unit for k, unit in units.items() if k.startswith(REF)}
    frame.field_units, frame.unit_fields = field_units | {**frame.field_units}, sources


def _statements(
    fields: Mapping[str, Any], options: Options
) -> Iterator[tuple[str, frozenset[str], str]]:
    """Yield each stated unit, after its field and the words that say what it is the unit of.

    Systems of units come first, so that a unit of one quantity overrides them.
    """
    for name in sorted(filter(is_unit_field, fields), key=lambda name: len(words_of(name))):
        value, subject = fields[name], words_of(name) - _UNIT_WORDS
        is_general = subject <= words_of(REF)
        if isinstance(value, dict) and is_general:
            for key, unit in value.items():
                yield name, subject | words_of(key), str(unit)
        elif not isinstance(value, str):
            continue
        elif not is_general:
            yield name, subject, value
        elif value.lower() in _SYSTEMS:
            energy, length = _SYSTEMS[value.lower()]
            yield name, subject | {ENERGY.name}, energy
            yield name, subject | {LENGTH}, length
        elif subject:
            yield name, subject, value
        elif options.energy_unit is None and options.length_unit is None:
            raise ValueError(
                f"{name}={value} does not say what it is the unit of; give "
                f"{spelled('energy_unit')} and {spelled('length_unit')}"
            )


def _quantity(subject: frozenset[str]) -> str | None:
    """Return the label's name or `LENGTH`, if all the words stand for that one."""
    quantities = {_QUANTITIES.get(word) for word in subject}
    return quantities.pop() if len(quantities) == 1 else None


def _doubt_stray_unit(frame: Frame, statement: str, unit: str, options: Options) -> None:
    """Ask the user about a unit of no known quantity, if it could be that of a label or length."""
    doubt = f"{statement} does not say what it is the unit of"
    if converts(unit, "Ang") and conversion(unit, "Ang") != 1 and options.length_unit is None:
        raise ValueError(f"{doubt}; give that of the positions with {spelled('length_unit')}")
    for label in IMPORTED:
        if converts(unit, label.unit) and conversion(unit, label.unit) != 1:
            frame.doubts |= dict.fromkeys(frame.fields, doubt)


def _trailing_units(fields: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Yield the field, the flag and the unit of an unquoted `energy=-1 Ha`, where Ha is a flag."""
    for name, flag in itertools.pairwise(fields):
        if fields[flag] is True:
            unit = flag.strip("()[],;")
            first_word = re.split(r"[/*^]", unit)[0]
            if len(unit) > 1 and is_unit_word(first_word):
                yield name, flag, unit
