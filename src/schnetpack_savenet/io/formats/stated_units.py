"""A frame may state its units in fields such as `energy_unit=Hartree` or `units=atomic`."""

from collections.abc import Collection, Mapping
from typing import Any

from ..frame import LENGTH
from ..labels import ENERGY, IMPORTED, words_of
from ..options import Options, spelled

_LENGTH_WORDS = {"length", "distance", "pos", "position", "positions", "coord", "coords"}
_UNIT_WORDS = {"unit", "units"}
_SYSTEMS = {
    **dict.fromkeys(["atomic", "au", "a.u."], ("Ha", "Bohr")),
    **dict.fromkeys(["metal", "ase"], ("eV", "Ang")),
    "real": ("kcal/mol", "Ang"),
}


def is_unit_field(name: str) -> bool:
    return bool(words_of(name) & _UNIT_WORDS)


def stated_units(
    info: Mapping[str, Any], more_fields: Collection[str], options: Options
) -> tuple[dict[str, str | None], dict[str, str]]:
    """Return the `units` and the `field_units` of a `Frame`, from its per-structure fields."""
    stated: dict[frozenset[str], str] = {}  # by the words that say what the unit is of
    for name in filter(is_unit_field, info):
        value, subject = info[name], words_of(name) - _UNIT_WORDS
        if isinstance(value, dict) and not subject:
            stated |= {words_of(key): str(unit) for key, unit in value.items()}
        elif not isinstance(value, str):
            continue
        elif subject:
            stated[subject] = value
        elif value.lower() in _SYSTEMS:
            energy, length = _SYSTEMS[value.lower()]
            stated = {ENERGY.words: energy, words_of(LENGTH): length} | stated
        elif options.energy_unit is None and options.length_unit is None:
            raise ValueError(
                f"{name}={value} does not say what it is the unit of; give "
                f"{spelled('energy_unit')} and {spelled('length_unit')}"
            )
    if not stated:
        return {}, {}

    units: dict[str, str | None] = {}
    for subject, unit in stated.items():
        if subject <= _LENGTH_WORDS:
            units[LENGTH] = unit
        units |= {label.name: unit for label in IMPORTED if subject <= label.aliases}
    named = (name for name in (*info, *more_fields) if words_of(name) in stated)
    return units, {name: stated[words_of(name)] for name in named}
