"""Units are parsed and converted here, in spellings such as "kcal/mol/Ang" and "a0 a0 a0"."""

import re
from functools import cache

import numpy as np
from ase import units

# Powers of energy, length, charge, temperature and time.
_ENERGY, _LENGTH, _CHARGE, _TEMPERATURE, _TIME = np.eye(5, dtype=int)
_PRESSURE = _ENERGY - 3 * _LENGTH

_NAMES = {
    name: (value, dimension)
    for names, value, dimension in [
        ("eV", 1.0, _ENERGY),
        ("meV", 1e-3, _ENERGY),
        ("Ha Hartree Hartrees Eh", units.Hartree, _ENERGY),
        ("mHa", units.Hartree / 1000, _ENERGY),
        ("Ry Rydberg", units.Rydberg, _ENERGY),
        ("kcal", units.kcal, _ENERGY),
        ("cal", units.kcal / 1000, _ENERGY),
        ("kJ", units.kJ, _ENERGY),
        ("invcm", units.invcm, _ENERGY),
        ("J", units.J, _ENERGY),
        ("mol", units.mol, 0 * _ENERGY),
        ("Ang Angstrom Angstroms Å A", 1.0, _LENGTH),
        ("Bohr a0", units.Bohr, _LENGTH),
        ("nm", units.nm, _LENGTH),
        ("e", 1.0, _CHARGE),
        ("Debye D", units.Debye, _CHARGE + _LENGTH),
        ("GPa", units.GPa, _PRESSURE),
        ("kbar", 1000 * units.bar, _PRESSURE),
        ("bar", units.bar, _PRESSURE),
        ("Pascal Pa", units.Pascal, _PRESSURE),
        ("K", 1.0, _TEMPERATURE),
        ("GHz", 1e9 / units.second, -_TIME),
    ]
    for name in names.lower().split()
}
_FACTOR = re.compile(r"[\s*]*(/?)\s*([^\W\d]\w*)(?:(?:\^|\*\*)(-?\d))?\s*")
_ATOMIC = ("a.u.", "a.u", "au", "atomic", "atomic_unit")  # their size depends on what they measure
_SPELLINGS = {
    **{"Angstrom": "Å", "Ang/Ang/Ang": "Å³", "Ang": "Å", "a0 a0 a0": "a₀³", "a0 a0": "a₀²"},
    **{"^2": "²", "^3": "³", "invcm": "cm⁻¹"},
}


class UnitError(ValueError):
    """A unit is unknown, or measures something else than it should."""


def _parse(unit: str | float | None) -> tuple[float, tuple[int, ...]]:
    """Return a unit's size in ASE's units, and its power of each dimension."""
    text, value, dimension = str(unit), 1.0, 0 * _ENERGY
    position = 0
    while position < len(text) or not text:
        match = _FACTOR.match(text, position)
        if match is None or match[2].lower() not in _NAMES:
            raise UnitError(f"unknown unit {unit!r}; units are made of {', '.join(_NAMES)}")
        if match[2].lower() in ("mev", "mha") and match[2].startswith("M"):
            raise UnitError(f"the M of {unit!r} means a million; for a thousandth, write m")
        size, base = _NAMES[match[2].lower()]
        power = int(match[3] or 1) * (-1 if match[1] else 1)
        value, dimension, position = value * size**power, dimension + power * base, match.end()
    return value, tuple(dimension)


@cache
def conversion(source: str | float | None, target: str | float | None) -> float:
    """Return the factor that takes a number from `source` units to `target` units."""
    if source == target:
        return 1.0
    if is_atomic(source):
        target_size, (energy, length, *_) = _parse(target)
        return float(units.Hartree**energy * units.Bohr**length / target_size)
    (size, dimension), (target_size, target_dimension) = _parse(source), _parse(target)
    if dimension != target_dimension:
        raise UnitError(f"cannot convert {source} to {target}: they measure different things")
    return size / target_size


def to_ase(unit: str | float | None, target: str | None = None) -> float:
    """Return the factor to ASE's units (eV, Å, e, K), or 1 for a label such as "arb. unit".

    Where the quantity is known, `target` is its unit in ASE, and a wrong `unit` is an error.
    """
    if isinstance(unit, int | float):  # SchNetPack takes a number as that factor
        return unit
    if target is not None:
        return conversion(unit, target)
    try:
        return _parse(unit)[0]
    except UnitError:
        return 1.0


def ase_unit(unit: str | float | None) -> str:
    """Return the name of the unit that `to_ase` converts `unit` to."""
    try:
        powers = _parse(unit)[1]
    except UnitError:
        return unit if isinstance(unit, str) else ""
    names = dict(zip(("eV", "Ang", "e", "K", "ASE_time"), powers, strict=True))
    order = sorted(names, key=lambda name: (name != "e", name != "eV"))
    above = [
        name if names[name] == 1 else f"{name}^{names[name]}" for name in order if names[name] > 0
    ]
    below = [
        name if names[name] == -1 else f"{name}^{-names[name]}" for name in order if names[name] < 0
    ]
    return "/".join([" ".join(above) or ("1" if below else ""), *below])


def converts(source: str | float | None, target: str) -> bool:
    """Say whether `source` is a known unit of what `target` measures."""
    try:
        to_ase(source, target)
    except UnitError:
        return False
    return True


def is_unit_word(word: str) -> bool:
    """Say whether a word names a unit, such as Hartree, GPa or au."""
    return word.lower() in _NAMES or is_atomic(word)


def is_atomic(unit: str | float | None) -> bool:
    """Say whether a unit is a spelling of "atomic units", which may measure anything."""
    return str(unit).lower() in _ATOMIC


def is_energy(unit: str | float | None) -> bool:
    """Say whether `unit` is a known unit of energy."""
    return ase_unit(unit) == "eV"


def pretty(unit: str | float | None) -> str:
    """Return a unit as people write it, with signs such as Å and ³."""
    text = str(unit or "")
    for plain, better in _SPELLINGS.items():
        text = text.replace(plain, better)
    return text
