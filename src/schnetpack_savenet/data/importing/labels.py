"""The labels of a frame: checked, in eV and Å, and in SchNetPack's shapes."""

from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import voigt_6_to_full_3x3_stress

from ...units import conversion
from .keys import words_of
from .options import Options, spelled
from .readers import ENERGY, LENGTH, Frame

# Each quantity's name and unit in the database.
STANDARD = {
    "energy": ("energy", "eV"),
    "forces": ("forces", "eV/Ang"),
    "stress": ("stress", "eV/Ang/Ang/Ang"),
    "dipole": ("dipole_moment", "e Ang"),
    "charge": ("total_charge", "e"),
    "spin": ("spin_multiplicity", ""),
}


def length_unit(frame: Frame, options: Options) -> str:
    return frame.units.get(LENGTH) or options.length_unit or "Ang"


def is_virial(key: str) -> bool:
    return bool(words_of(key) & {"virial", "virials"})


def unit_of(quantity: str, key: str, frame: Frame, options: Options) -> str:
    """What the file states, else what the user states, else what follows from the other units."""
    if quantity in ("charge", "spin"):
        return STANDARD[quantity][1]
    length = length_unit(frame, options)
    option = "energy" if quantity == "stress" and is_virial(key) else quantity
    stated = frame.units.get(key) or (frame.units.get(ENERGY) if option == "energy" else None)
    fixed = frame.units.get(ENERGY) and frame.units.get(LENGTH) and quantity != "dipole"
    if unit := stated or (None if fixed else getattr(options, f"{option}_unit")):
        return str(unit)
    if quantity == "dipole":
        return f"e {length}"
    energy = frame.units.get(ENERGY) or options.energy_unit or frame.units.get(ENERGY, "eV")
    if energy is None:
        raise ValueError(
            "the file does not state its unit of energy: give it, such as kcal/mol or eV, with "
            + spelled("energy_unit")
        )
    return energy + {"energy": "", "forces": f"/{length}", "stress": f"/{length}^3"}[option]


def structure_of(frame: Frame, options: Options) -> Atoms:
    """The bare structure, in Å."""
    source, scale = frame.atoms, conversion(length_unit(frame, options), "Ang")
    if len(source) == 0:
        raise ValueError("it has no atoms")
    if not np.isfinite(source.positions).all() or not np.isfinite(source.cell.array).all():
        raise ValueError("its positions or cell hold NaN or infinity")
    if not 0 < source.numbers.min() <= source.numbers.max() < 100:
        raise ValueError(f"{source.get_chemical_formula()} has an element outside H to Es")
    if not source.cell.array[source.pbc].any(axis=1).all():
        raise ValueError(f"pbc is {source.pbc.tolist()}, but a periodic direction has no vector")
    return Atoms(source.numbers, source.positions * scale, cell=source.cell * scale, pbc=source.pbc)


def label_of(quantity: str, key: str, raw: Any, unit: str, atoms: Atoms) -> np.ndarray | None:
    """None for what the structure cannot have: a molecule's stress, or a crystal's dipole."""
    try:
        value = np.array(raw.split() if isinstance(raw, str) else raw, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{key} is {raw!r}, which is not made of numbers") from None
    if not np.isfinite(value).all():
        raise ValueError(f"{key} holds NaN or infinity")
    n = len(atoms)
    expected, shapes = {
        "forces": (f"({n}, 3)", [(n, 3), (3 * n,)]),
        "stress": ("6 or 9 components", [(6,), (9,), (3, 3), (1, 6), (1, 9), (1, 3, 3)]),
        "dipole": ("one vector of 3 for the whole structure", [(3,), (1, 3)]),
    }.get(quantity, ("one number", [(), (1,), (1, 1)]))
    if value.shape not in shapes:
        raise ValueError(f"{key} has shape {value.shape}, but the {quantity} must be {expected}")

    if quantity == "spin" and (value < 1 or value % 1):
        raise ValueError(f"{key} is {raw}, no multiplicity; give 'none' for {spelled('spin_key')}")
    if quantity == "stress":
        return _stress(value, key, unit, atoms)
    if quantity == "dipole" and atoms.pbc.any():
        return None
    value = value.reshape(-1, 3) if quantity in ("forces", "dipole") else value.reshape(1)
    return value * conversion(unit, STANDARD[quantity][1])


def _stress(value: np.ndarray, key: str, unit: str, atoms: Atoms) -> np.ndarray | None:
    if not atoms.pbc.any() or atoms.cell.volume < 1e-12:
        return None
    full = voigt_6_to_full_3x3_stress(value.ravel()) if value.size == 6 else value.reshape(3, 3)
    if is_virial(key):
        factor = -conversion(unit, "eV") / atoms.cell.volume
    else:
        factor = conversion(unit, STANDARD["stress"][1])
    return np.asarray(factor * (full + full.T)[None] / 2)
