"""The names of a file's fields say which holds which label. Where that would be a guess, we ask."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from .labels import DIPOLE, ENERGY, FORCES, IMPORTED, LABELS, Label, words_of
from .options import Options, is_none, spelled
from .partitions import SPLIT

# Beside a label's word, these say that the field is the reference label...
_REFERENCE = {
    *("ref", "reference", "true", "target", "total", "potential", "moment", "vector", "tensor"),
    *("dft", "qm", "xtb", "pbe", "pbesol", "scan", "r2scan", "b3lyp", "mp2", "ccsd"),
    *("vasp", "castep", "aims", "orca", "cp2k", "qe"),
}
# ...and these that it is something else.
_OTHER = {
    *("free", "kinetic", "fermi", "per", "atom", "atomic", "local", "node", "max", "rms", "old"),
    *("error", "err", "var", "std", "sigma", "weight", "cut", "cutoff", "tol", "calculate"),
    *("unit", "units", "norm"),
}
_KEY_OPTIONS = (*(label.name for label in IMPORTED), "charge", "spin", SPLIT)


@dataclass(frozen=True)
class Fields:
    """These are the names of a frame's fields that matter, by the name of their label."""

    labels: dict[str, str]
    weights: dict[str, list[str]]  # a label's weight is the product of these fields


class Keys:
    """This follows one file frame by frame, since a rival field may first show up late."""

    def __init__(self, options: Options) -> None:
        self._given = {name: getattr(options, f"{name}_key") for name in _KEY_OPTIONS}
        self._candidates: dict[str, dict[str, bool]] = {name: {} for name in _KEY_OPTIONS}
        self._known: dict[tuple[str, ...], Fields] = {}
        self.present: dict[str, None] = {}  # every field so far, in order
        self.energy_key: str | None = None  # `energy` or `free_energy`, once a frame has chosen

    def find(self, fields: Mapping[str, Any]) -> Fields:
        """Return the names of the frame's labels and weights, or raise an error if in doubt."""
        names = tuple(fields)
        if names not in self._known:
            self.present |= dict.fromkeys(fields)
            self._candidates[SPLIT] |= {name: True for name in names if name.lower() == SPLIT}
            labels = self._labels(fields)
            weights = {name: _weights(LABELS[name], key, fields) for name, key in labels.items()}
            self._known[names] = Fields(labels, weights)
        return self._known[names]

    def _labels(self, fields: Mapping[str, Any]) -> dict[str, str]:
        found, problems = {}, []
        for label in IMPORTED:
            given, seen = self._given[label.name], self._candidates[label.name]
            own = _candidates(label, fields)
            seen |= {name.lower(): sure for name, sure in own.items()}
            if is_none(given):
                continue
            if given is not None:
                matches = [name for name in fields if name.lower() == str(given).lower()]
                own = dict.fromkeys([given] if given in fields else matches, True)
            in_doubt = given is None and (len(seen) > 1 or not all(seen.values()))
            if len(own) > 1 or in_doubt:
                problems.append(
                    f"the {label.name} could be {' or '.join(own if len(own) > 1 else seen)}: name "
                    f"the field, or 'none', with {spelled(f'{label.name}_key')}"
                )
            elif own:
                found[label.name] = next(iter(own))
        if problems:
            raise ValueError("; ".join(problems) + f". {self.listing()}")
        return found

    def missing(self) -> dict[str, bool]:
        """Return the quantities whose given field never came, and whether a likely one did."""
        present = {name.lower() for name in self.present}
        return {
            quantity: bool(self._candidates[quantity])
            for quantity, given in self._given.items()
            if given is not None and not is_none(given) and str(given).lower() not in present
        }

    def listing(self) -> str:
        """Return a sentence that lists the file's fields, for messages."""
        return f"The fields present are: {', '.join(self.present) or 'none'}"


def _candidates(label: Label, fields: Mapping[str, Any]) -> dict[str, bool]:
    """Return the fields that might hold `label`, and whether their name leaves no doubt."""
    found = {}
    for name, value in fields.items():
        words = words_of(name)
        if words & _OTHER or isinstance(value, bool | np.bool_):
            continue
        if words & FORCES.opposites:
            if label is ENERGY or np.ndim(value) != 2:
                continue
            words -= ENERGY.words  # as in energy_gradient
        if label is DIPOLE and not isinstance(value, str) and np.size(value) == 1:
            continue  # a magnitude
        if words & label.words:
            found[name] = words <= label.words | _REFERENCE
        elif any(_is_misspelt(word, label) for word in words):
            found[name] = False
    if label is FORCES and any(words_of(name) & FORCES.aliases for name in found):
        found = {k: sure for k, sure in found.items() if not words_of(k) & FORCES.opposites}
    if label is ENERGY and not found and "free_energy" in fields:
        found["free_energy"] = False
    return found


def _is_misspelt(word: str, label: Label) -> bool:
    long_words = [each for each in label.words if len(each) > 4]
    return bool(get_close_matches(word, long_words, cutoff=0.8))


def _weights(label: Label, key: str, fields: Mapping[str, Any]) -> list[str]:
    """Find MACE's `config_weight` and `config_forces_weight`, and names such as `force_weight`."""
    general, alike, opposite = [], [], []
    for name in fields:
        words = words_of(name)
        subject = words - {"weight", "config"}
        if "weight" not in words or words == {"weight"}:  # alone, it may be a molecular weight
            continue
        if not subject:
            general.append(name)
        elif not subject <= label.words | words_of(label.key):
            continue
        elif label.is_opposite(name) == label.is_opposite(key):
            alike.append(name)
        else:
            opposite.append(name)
    # MACE writes a weight for both stress and virials, which is 0 for the one that is missing.
    return general + (alike or opposite)
