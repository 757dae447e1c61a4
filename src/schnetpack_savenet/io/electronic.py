"""This is the one rule for a structure's total charge and spin, in files and in simulations."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from ase import Atoms

from .labels import words_of
from .options import is_none, spelled

CHARGE, MULTIPLICITY = "total_charge", "spin_multiplicity"  # in databases and batches
MOMENTS = "initial_magmoms"

_CHARGE_WORDS = {"charge", "chrg", "totalcharge", "netcharge", "totcharge"}
_MULTIPLICITY_WORDS = {"multiplicity", "mult", "spin", "spinmultiplicity"}
_UNPAIRED_WORDS = {"uhf", "unpaired"}  # these count unpaired electrons, 2S
# Only these may stand beside those words. `partial_charge` or `spin_orbit` is something else.
_QUALIFIERS = {
    *("total", "tot", "net", "formal", "molecular", "system", "n", "num", "electrons"),
    *("ref", "reference", "true", "target", "dft", "qm", "xtb", "orca"),
}


@dataclass(frozen=True)
class State:
    """A structure's total charge and spin multiplicity are None where it does not state them.

    `charge_field` and `spin_field` say where they were found.
    """

    charge: float | None = None
    multiplicity: int | None = None
    charge_field: str | None = None
    spin_field: str | None = None

    @property
    def high_spin(self) -> int | None:
        """This is the multiplicity, unless that is 1 or 2, which the formula implies."""
        return self.multiplicity if self.multiplicity and self.multiplicity > 2 else None

    def as_info(self) -> dict[str, float]:
        """Return the entries of `Atoms.info` from which `state_of` would read this state."""
        values = {CHARGE: self.charge, MULTIPLICITY: self.multiplicity}
        return {name: value for name, value in values.items() if value is not None}


_UNSTATED = State()


def state_of(
    atoms: Atoms,
    fields: Mapping[str, Any] | None = None,
    charge_key: str | None = None,
    spin_key: str | None = None,
) -> State:
    """Read the total charge and the multiplicity that a structure states.

    Args:
        atoms: the structure. Its initial charges and, in a molecule, its initial magnetic moments
            count where no field does.
        fields: where to look for them; by default in `atoms.info`.
        charge_key: the only field to read the charge from, or "none" to read no charge.
        spin_key: the only field to read the multiplicity from, or "none".
    """
    fields = atoms.info if fields is None else fields
    if not fields and "initial_charges" not in atoms.arrays and MOMENTS not in atoms.arrays:
        return _UNSTATED  # This is for speed, in every step of a simulation.
    charge, charge_field = _charge(atoms, fields, charge_key)
    multiplicity, spin_field = _multiplicity(fields, spin_key)
    if charge_key and not is_none(charge_key) and charge_field is None:
        _refuse_rival("charge", charge_key, *_charge(atoms, fields, None))
    if spin_key and not is_none(spin_key) and not _numbers(fields, "spin", spin_key):
        _refuse_rival("spin", spin_key, *_multiplicity(fields, None))
    if multiplicity is None:
        if spin_key is None and (multiplicity := _from_moments(atoms, charge or 0)):
            spin_field = MOMENTS
    elif not is_none(charge_key) and not _is_possible(atoms, charge or 0, multiplicity):
        raise ValueError(
            f"{spin_field} gives a multiplicity (2S + 1) of {multiplicity}, which "
            f"{atoms.get_chemical_formula()} with charge {charge or 0:g} cannot have; state the "
            "charge, or call the field 'unpaired' if it holds 2S"
        )
    return State(charge, multiplicity, charge_field, spin_field)


def _refuse_rival(quantity: str, key: str, value: float | None, name: str | None) -> None:
    """Refuse a structure that lacks the field `key`, and states its value under another name."""
    if value:
        raise ValueError(
            f"it has no field {key!r}, given by {spelled(f'{quantity}_key')}, but its {name} "
            f"gives {value:g}; use one name in all frames and files"
        )


def lowest_multiplicity(n_protons: Any, charge: Any) -> Any:
    """Return 1 for an even number of electrons and 2 for an odd one. It also takes tensors."""
    return 1 + (n_protons - (charge + 0.5) // 1) % 2


def count_protons(atoms: Atoms) -> int:
    """Count the protons, with those of the hydrogens that a SMILES leaves implicit."""
    return int(atoms.numbers.sum() + np.sum(atoms.arrays.get("implicit_hydrogens", 0)))


@cache
def _is_named(name: str, quantity: str) -> bool:
    own = _CHARGE_WORDS if quantity == "charge" else _MULTIPLICITY_WORDS | _UNPAIRED_WORDS
    words = words_of(name)
    return bool(words & own) and words <= own | _QUALIFIERS


def is_electronic(name: str) -> bool:
    """Say whether a field with this name holds the total charge or the spin."""
    return _is_named(name, "charge") or _is_named(name, "spin")


def states_charge(fields: Mapping[str, Any]) -> bool:
    """Say whether one of `fields` has a name of the total charge."""
    return any(_is_named(str(name), "charge") for name in fields)


def states_spin(fields: Mapping[str, Any]) -> bool:
    """Say whether one of `fields` has a name of the spin."""
    return any(_is_named(str(name), "spin") for name in fields)


def _numbers(fields: Mapping[str, Any], quantity: str, key: str | None) -> dict[str, float]:
    """Return the value of the field `key`, or else those of all fields named for `quantity`."""
    found = {}
    for name, value in fields.items():
        if key is not None:
            if str(name).lower() != str(key).lower():
                continue
        elif not _is_named(str(name), quantity) or np.size(value) != 1:
            continue
        if value is None or isinstance(value, bool | np.bool_):
            continue
        try:
            # A field that the user names may have a value for each atom.
            found[name] = round(float(np.asarray_chkfinite(value, float).sum()), 6)
        except (TypeError, ValueError):
            raise ValueError(f"{name} is {value!r}, which is no {quantity}") from None
    return found


def _agreed(found: Mapping[str, Any], quantity: str) -> tuple[Any, str | None]:
    if len(set(found.values())) > 1:
        rivals = " and ".join(f"{name} gives {value:g}" for name, value in found.items())
        raise ValueError(
            f"the {quantity} is in doubt: {rivals}; remove one, or for a file name the right one "
            f"with {spelled(f'{quantity}_key')}"
        )
    return next(((value, name) for name, value in found.items()), (None, None))


def _charge(
    atoms: Atoms, fields: Mapping[str, Any], key: str | None
) -> tuple[float | None, str | None]:
    if is_none(key):
        return None, None
    charge, name = _agreed(_numbers(fields, "charge", key), "charge")
    if name is None and key is None and atoms.has("initial_charges"):
        charge, name = float(atoms.arrays["initial_charges"].sum()), "initial_charges"
    if name is not None and np.size(fields.get(name, atoms.numbers)) > 1:
        charge = round(charge, 1) + 0.0  # partial charges are rounded in files; -0.0 becomes 0.0
    return charge, name


def _multiplicity(fields: Mapping[str, Any], key: str | None) -> tuple[int | None, str | None]:
    if is_none(key):
        return None, None
    found = {}
    for name, value in _numbers(fields, "spin", key).items():
        if words_of(name) & _UNPAIRED_WORDS:
            value += 1
        if value < 0 or value % 1:
            raise ValueError(
                f"{name} is {fields[name]}, which is no multiplicity (2S + 1); correct it, or for "
                f"a file give {spelled('spin_key', 'none')}"
            )
        if value:  # TorchSim and others write a spin of 0 where there is none to state
            found[name] = int(value)
    return _agreed(found, "spin")


def _from_moments(atoms: Atoms, charge: float) -> int | None:
    """Read a molecule's multiplicity from its magnetic moments, unless they are a mere guess."""
    moments = atoms.arrays.get(MOMENTS)
    if moments is None or moments.ndim != 1 or atoms.pbc.any() or not moments.any():
        return None
    unpaired = abs(float(moments.sum()))
    if not abs(unpaired - np.rint(unpaired)) < 0.1:
        return None
    # ASE's OH keeps the moments of the radical when it is given a charge.
    multiplicity = round(unpaired) + 1
    return multiplicity if _is_possible(atoms, charge, multiplicity) else None


def _is_possible(atoms: Atoms, charge: float, multiplicity: int) -> bool:
    if atoms.pbc.any() or charge % 1 or len(atoms) < 2:
        return True
    return bool((multiplicity - lowest_multiplicity(count_protons(atoms), charge)) % 2 == 0)
