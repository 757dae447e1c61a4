"""Any field of a file can be a label: a number, a vector or a tensor, per structure or per atom."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .electronic import CHARGE, MULTIPLICITY
from .frame import Frame
from .labels import FORCES, LABELS, STRESS, Label
from .options import Options, items_of, spelled

type Form = tuple[bool, tuple[int, ...]]  # whether it is per atom, and the shape of one value

# These are the shapes that a file may give one value, and what they stand for.
_SHAPES = {(): (), (1,): (), (3,): (3,), (9,): (3, 3), (3, 3): (3, 3)}
_BLANKS = "", "none", "nan", "na", "n/a"


def names_of(given: Any) -> list[str]:
    """Return the names in an option, which are a list, or text with commas."""
    if isinstance(given, str):
        return [name.strip() for name in given.split(",")]
    return [] if given is None else items_of(given if isinstance(given, Sequence) else [given])


def each_of(names: Sequence[str], given: Any, what: str) -> dict[str, Any]:
    """Return a setting for each label, from one for all, a list in their order, or a mapping."""
    if isinstance(given, Mapping):
        if unknown := given.keys() - set(names):
            raise ValueError(f"{what} names {', '.join(unknown)}, which is not among the labels")
        return {name: given.get(name) for name in names}
    if isinstance(given, str) and "," in given:
        given = names_of(given)
    if isinstance(given, str) or not isinstance(given, Sequence):
        return dict.fromkeys(names, given)
    if len(given) != len(names):
        raise ValueError(f"{what} has {len(given)} entries, for the labels {', '.join(names)}")
    return dict(zip(names, given, strict=True))


def forms_of(value: np.ndarray, n_atoms: int) -> set[Form]:
    """Return what an array could be, by its shape alone."""
    forms = set()
    for shape in (value.shape, value.shape[1:] if value.shape[:1] == (1,) else None):
        if shape in _SHAPES:
            forms.add((False, _SHAPES[shape]))
    if value.shape[:1] == (n_atoms,) and value.shape[1:] in _SHAPES:
        forms.add((True, _SHAPES[value.shape[1:]]))
    return forms


def per_atom_by_name(options: Options) -> dict[str, bool | None]:
    """Return for each label whether the user says that it is per atom, or None."""
    given = each_of(names_of(options.properties), options.per_atom, spelled("per_atom"))
    return {name: _truth(each) for name, each in given.items()}


def undecided(name: str) -> str:
    """Return the message for a field that could be of either kind."""
    return (
        f"the file does not say whether {name} is for each atom or for the structure, and its "
        f"shape fits both; give {spelled('per_atom', 'true')}, or false"
    )


class OwnLabels:
    """This reads the fields that `Options.properties` names, and finds out what kind each is."""

    def __init__(self, options: Options) -> None:
        self.names = names_of(options.properties)
        for name in self.names:
            if name in (FORCES.name, STRESS.name):
                raise ValueError(f"{name} is learned as a derivative, by experiment=forcefield")
            if name in (CHARGE, MULTIPLICITY) or name.startswith("_"):
                raise ValueError(f"{name} is the name of an input; give the field another")
        self._given_units = each_of(self.names, options.property_unit, "the unit")
        self._per_atom = per_atom_by_name(options)
        self._forms: dict[str, set[Form]] = {}  # what all frames so far allow
        self._units: dict[str, str] = {}

    def read(self, frame: Frame) -> dict[str, tuple[str, np.ndarray]]:
        """Return the field and the values of each label that the frame has. NaN is missing."""
        found = {}
        for name in self.names:
            alike = [key for key in frame.fields if key.lower() == name.lower()]
            key = name if name in frame.fields else next(iter(alike), None)
            if key is not None and not np.isnan(value := numbers_in(key, frame.fields[key])).all():
                found[name] = key, self._shaped(name, key, value, frame)
                self._note_unit(name, frame.field_units.get(key))
        return found

    def _shaped(self, name: str, key: str, value: np.ndarray, frame: Frame) -> np.ndarray:
        n_atoms = len(frame.atoms)
        forms = forms_of(value, n_atoms)
        stated = frame.per_atom.get(key, self._per_atom[name])
        if stated is not None:
            forms = {form for form in forms if form[0] == stated}
        if not forms:
            raise ValueError(
                f"{key} has shape {value.shape}, but a label has 1, 3 or 9 numbers for the "
                f"structure, or for each of its {n_atoms} atoms"
            )
        self._forms[name] = forms = forms & self._forms.get(name, forms)
        if not forms:
            raise ValueError(f"{key} has shape {value.shape}, which earlier frames do not fit")
        per_atom, shape = min(forms)  # Either will do, since a database reshapes what it reads.
        return value.reshape(n_atoms if per_atom else 1, *shape)

    def _note_unit(self, name: str, stated: str | None) -> None:
        usual = LABELS[name].unit if name in LABELS else ""
        unit = str(stated or self._given_units[name] or usual)
        if self._units.setdefault(name, unit) != unit:
            raise ValueError(f"{name} is in {unit!r} here, but in {self._units[name]!r} earlier")

    def labels(self, listing: str) -> list[Label]:
        """Return the labels, once all frames are read. `listing` says which fields there were."""
        labels = []
        for name in self.names:
            if name not in self._forms:
                raise ValueError(f"no frame has a value for {name!r}. {listing}")
            if len(self._forms[name]) > 1:
                raise ValueError(undecided(name))
            [(per_atom, shape)] = self._forms[name]
            labels.append(Label(name, self._units[name], shape, per_atom))
        return labels


def numbers_in(key: str, raw: Any) -> np.ndarray:
    """Return a field's numbers, with NaN for those that are missing."""
    if isinstance(raw, str) and len(raw.split()) > 1:
        raw = raw.replace(",", " ").split()
    array = np.asarray(raw)
    if array.dtype.kind in "USO":
        is_blank = np.isin(np.strings.lower(np.strings.strip(array.astype(str))), _BLANKS)
        array = np.where(is_blank, math.nan, array.astype(object))
    try:
        value = array.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{key} is {raw!r}, which is not made of numbers") from None
    if np.isinf(value).any():
        raise ValueError(f"{key} holds infinity")
    return value


def _truth(given: Any) -> bool | None:
    if str(given).lower() not in ("none", "true", "false"):
        raise ValueError(f"{spelled('per_atom')} is {given}, expected true or false")
    return None if given is None else str(given).lower() == "true"
