"""Which field of a file holds which label. Where that would be a guess, it asks."""

import re
from difflib import get_close_matches
from typing import Any

import numpy as np

from .options import Options, spelled

# The words that name each quantity.
_WORDS = {
    "energy": {"energy"},
    "forces": {"forces", "force"},
    "stress": {"stress", "virial", "stresses", "virials"},
    "dipole": {"dipole", "dipoles"},
    "charge": {"charge"},
    "spin": {"spin", "multiplicity"},
}
_CONDITIONS = ("charge", "spin")  # many other fields have these words in their names
# Beside such a word, these say that the field is the reference label...
_REFERENCE = {
    *("ref", "reference", "true", "target", "total", "potential", "moment", "vector", "tensor"),
    *("dft", "qm", "xtb", "pbe", "pbesol", "scan", "r2scan", "b3lyp", "mp2", "ccsd"),
    *("vasp", "castep", "aims", "orca", "cp2k", "qe"),
}
# ...and these that it is something else.
_OTHER = {
    *("free", "kinetic", "fermi", "per", "atom", "atomic", "local", "node", "max", "rms"),
    *("error", "err", "var", "std", "sigma", "weight", "cut", "cutoff", "tol", "calculate"),
}


def words_of(key: str) -> set[str]:
    return set(re.split(r"[\W_]+", key.lower()))


class Keys:
    """Follows one file frame by frame, since a rival field may first show up late."""

    def __init__(self, options: Options) -> None:
        self._given = {q: getattr(options, f"{q}_key") for q in _WORDS}
        self._candidates: dict[str, dict[str, bool]] = {quantity: {} for quantity in _WORDS}
        self._known: dict[tuple[str, ...], dict[str, str]] = {}
        self.present: dict[str, None] = {}
        self.used: dict[str, str] = {}

    def find(self, fields: dict[str, Any]) -> dict[str, str]:
        """For each quantity that the frame has, the name of its field."""
        names = tuple(fields)
        if names not in self._known:
            self._known[names] = self._resolve(fields)
        return self._known[names]

    def _resolve(self, fields: dict[str, Any]) -> dict[str, str]:
        self.present |= dict.fromkeys(fields)
        found, problems = {}, []
        for quantity, given in self._given.items():
            own = _candidates(quantity, fields)
            seen = self._candidates[quantity]
            seen |= {name.lower(): sure for name, sure in own.items()}
            if given is not None:
                matches = [name for name in fields if name.lower() == str(given).lower()]
                own = dict.fromkeys([given] if given in fields else matches, True)
            if len(own) > 1 or (given is None and (len(seen) > 1 or not all(seen.values()))):
                problems.append(
                    f"the {quantity} could be {' or '.join(own if len(own) > 1 else seen)}: name "
                    f"the field, or 'none', with {spelled(f'{quantity}_key')}"
                )
            elif own:
                found[quantity] = next(iter(own))
        if problems:
            raise ValueError("; ".join(problems) + f". {self.listing()}")
        self.used = found | self.used
        return found

    def missing(self) -> dict[str, bool]:
        """The quantities whose given field never came, and whether a likely one did."""
        return {
            quantity: bool(self._candidates[quantity])
            for quantity, given in self._given.items()
            if given is not None and str(given).lower() != "none" and quantity not in self.used
        }

    def listing(self) -> str:
        return f"The fields present are: {', '.join(self.present) or 'none'}"


def _candidates(quantity: str, fields: dict[str, Any]) -> dict[str, bool]:
    """The fields that might hold `quantity`, and whether their name leaves no doubt."""
    found = {}
    for name, value in fields.items():
        words, own = words_of(name), _WORDS[quantity]
        if words & _OTHER or isinstance(value, bool | np.bool_):
            continue
        if quantity == "dipole" and not isinstance(value, str) and np.size(value) == 1:
            continue  # a magnitude
        if quantity == "spin" and (np.size(value) != 1 or str(value) in ("0", "0.0")):
            continue  # atoms' moments, or no multiplicity
        if words & own:
            if quantity not in _CONDITIONS or words <= own | _REFERENCE:
                found[name] = words <= own | _REFERENCE
        elif quantity not in _CONDITIONS and any(_misspelt(word, own) for word in words):
            found[name] = False
    if quantity == "energy" and not found and "free_energy" in fields:
        found["free_energy"] = False
    return found


def _misspelt(word: str, right: set[str]) -> bool:
    return bool(get_close_matches(word, right, cutoff=0.8))
