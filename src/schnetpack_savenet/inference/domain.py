"""A model answers only for structures like those that it was trained on. The limits are here."""

import logging
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.symbols import symbols2numbers

from ..io.bonds import geometry_fault
from ..io.electronic import CHARGE, MULTIPLICITY, count_protons, lowest_multiplicity, state_of
from .model_file import Description

log = logging.getLogger(__name__)

_ANYWAY = "; to get an answer all the same, give extrapolate=True or --extrapolate"


@dataclass(frozen=True)
class Card:
    """These are the limits that a ready model's card sets, beside those of its description."""

    name: str
    formulas: list[str] | None = None
    max_heavy_atoms: int | None = None
    closed_shell: bool = False
    periodic: bool = True

    @classmethod
    def read(cls, path: Path) -> "Card":
        """Read the card from a ready model's TOML file."""
        return cls(path.stem, **tomllib.loads(path.read_text("utf-8")))

    def objection(self, atoms: Atoms) -> str | None:
        """Say what the card has against the structure, if anything."""
        model = f"the ready model {self.name}"
        if atoms.pbc.any() and not self.periodic:
            return f"it has a periodic cell, but {model} is for molecules in vacuum"
        if self.formulas and atoms.get_chemical_formula() not in self.formulas:
            return f"{model} is only for {', '.join(self.formulas)}"
        n_heavy = np.count_nonzero(atoms.numbers > 1)
        if self.max_heavy_atoms and n_heavy > self.max_heavy_atoms:
            return f"it has {n_heavy} heavy atoms, but {model} is for up to {self.max_heavy_atoms}"
        if self.closed_shell and count_protons(atoms) % 2:
            return (
                f"it has an odd number of electrons, but {model} is for closed shells, not radicals"
            )
        return None


class Domain:
    """This checks structures against a model's description, and against its card if it has one.

    With `extrapolate`, only an unknown element and missing positions are refused.
    """

    def __init__(
        self, description: Description, card: Card | None = None, extrapolate: bool = False
    ) -> None:
        self._description, self._card, self._extrapolate = description, card, extrapolate
        self._accepted: tuple[bytes, bytes] | None = None  # what the last structure was made of
        self._warned, self._last_numbers = False, b""

    def conditions_of(self, atoms: Atoms) -> dict[str, float]:
        """Return the charge and multiplicity that the model takes, or refuse the structure."""
        if (composition := (atoms.numbers.tobytes(), atoms.pbc.tobytes())) != self._accepted:
            self._check_composition(atoms)
            self._accepted = composition
        self._check_geometry(atoms)
        known, state = self._description.conditions, state_of(atoms)
        conditions = {CHARGE: state.charge or 0.0}
        self._require(CHARGE, conditions[CHARGE], known[CHARGE])
        if MULTIPLICITY not in known and state.multiplicity in (None, 1):
            return conditions

        lowest = lowest_multiplicity(count_protons(atoms), conditions[CHARGE])
        seen = known.get(MULTIPLICITY, [lowest])
        multiplicity: float = state.multiplicity or 0
        if len(atoms) == 1 and not atoms.pbc.any() and not state.charge:
            # A free atom is a reference for the energy, and is taken to be in its ground state.
            multiplicity = multiplicity if multiplicity in seen else seen[0]
        elif not multiplicity and len(seen) > 1:
            raise ValueError(f"the model needs atoms.info[{MULTIPLICITY!r}], one of {seen}")
        elif not multiplicity:
            is_possible = atoms.pbc.any() or (seen[0] - lowest) % 2 == 0
            multiplicity = seen[0] if is_possible else lowest
        self._require(MULTIPLICITY, multiplicity, seen, state.spin_field)
        return conditions | ({MULTIPLICITY: multiplicity} if MULTIPLICITY in known else {})

    def _require(
        self, name: str, value: float, seen: list[float], field: str | None = None
    ) -> None:
        if value not in seen and not self._extrapolate:
            source = f", by its {field}" if field and field != name else ""
            raise ValueError(
                f"its {name} is {value:g}{source}, but the model was trained on "
                f"{', '.join(f'{each:g}' for each in seen)}{_ANYWAY}"
            )

    def _check_geometry(self, atoms: Atoms) -> None:
        """Refuse a molecule that lacks its hydrogens or is a drawing, if that would matter."""
        representation = self._description.architecture.get("representation", {})
        # A CCN that reads stated bonds also reads each atom's number of implicit hydrogens.
        reads_bonds = representation.get("bonds") == "given"
        if reads_bonds and not representation.get("geometry"):
            return
        if fault := geometry_fault(atoms, needs_hydrogens=not reads_bonds):
            raise ValueError(f"this model needs positions, but {fault}")

    def _check_composition(self, atoms: Atoms) -> None:
        if len(atoms) == 0:
            raise ValueError("it has no atoms")
        elements = self._description.elements
        if unseen := set(atoms.numbers.tolist()).difference(elements):
            raise ValueError(
                f"it contains {symbols(unseen)}, but the model was trained on {symbols(elements)}"
            )
        if self._card and not self._extrapolate and (objection := self._card.objection(atoms)):
            raise ValueError(objection + _ANYWAY)

    def mention_open_zero(self, atoms: Atoms) -> None:
        """Say, once, that the data leave the zero of this structure's energy open, if they do."""
        zero = self._description.zero_of_energy
        if self._warned or zero is None or atoms.numbers.tobytes() == self._last_numbers:
            return
        self._last_numbers = atoms.numbers.tobytes()
        formula = atoms.get_chemical_formula()
        if len(atoms) == 1 and not atoms.pbc.any():
            is_open = formula not in zero["isolated_atoms"]
        else:
            is_open = zero["formulas"] is not None and not is_spanned(formula, zero["formulas"])
        if is_open:
            self._warned = True
            reason = describe_zero(self._description)
            log.warning("The energy of %s has an arbitrary zero: %s.", formula, reason)


def counts_of(formula: str) -> np.ndarray:
    """Return the number of atoms of each element, by atomic number."""
    return np.bincount(symbols2numbers(formula), minlength=len(chemical_symbols))


def outside_span(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Say for each of `rows` whether it is no linear combination of the rows of `basis`."""
    residuals = rows - rows @ np.linalg.pinv(basis) @ basis
    return np.asarray(np.abs(residuals).max(axis=1, initial=0) > 1e-6)


def is_spanned(formula: str, formulas: Collection[str]) -> bool:
    """Say whether a formula is a linear combination of the `formulas`."""
    basis = np.array([counts_of(each) for each in formulas]).reshape(-1, len(chemical_symbols))
    return not outside_span(counts_of(formula)[None], basis)[0]


def describe_zero(description: Description) -> str | None:
    """Say which of the model's energies can be compared, unless all can or that is unknown."""
    if (zero := description.zero_of_energy) is None:
        return None
    if zero["formulas"] == []:
        return "training had no energies, so only differences within one composition mean anything"
    if zero["formulas"] is not None:
        return (
            f"training had only the composition of {', '.join(zero['formulas'])}, so only "
            "differences within a composition mean anything; isolated atoms would settle the rest"
        )
    if len(zero["isolated_atoms"]) < len(description.elements):
        return "training lacked isolated atoms, so atomisation energies mean nothing"
    return None


def symbols(numbers: Collection[int]) -> str:
    """Return the symbols of these atomic numbers, as a list for a message."""
    return ", ".join(sorted(chemical_symbols[number] for number in numbers))
