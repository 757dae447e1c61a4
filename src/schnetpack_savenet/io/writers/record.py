"""A record joins a structure's own fields and its predictions, and keeps the two apart by name."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ase import Atoms

from ..formats.stated_units import is_unit_field
from ..frame import REF
from ..labels import BY_KEY, IMPORTED, LABELS
from ..samples import Sample

ERROR = "prediction_error"

# Left as they are, fields with these names would pass for predictions.
_LABEL_NAMES = {*LABELS, *BY_KEY, *(word for label in IMPORTED for word in label.words), ERROR}


@dataclass(frozen=True)
class Record:
    """A record is all that is written for one structure."""

    origin: str
    atoms: Atoms
    info: dict[str, Any]  # the input's fields and the predictions, for the whole structure
    arrays: dict[str, Any]  # the same, for each atom
    spellings: dict[str, str]  # of the input's fields, if that was extxyz

    @classmethod
    def of(
        cls,
        sample: Sample,
        result: Mapping[str, Any] | str,
        predicted: Collection[str],
        per_atom: Collection[str],
    ) -> "Record":
        """Join a sample and its result, or the reason why it has none.

        The input's labels and units, and its fields with a `predicted` name, get the prefix `REF`.
        `per_atom` names the results that have a value for each atom.
        """
        atoms = sample.atoms
        arrays: dict[str, Any] = {
            k: v for k, v in atoms.arrays.items() if k not in ("numbers", "positions")
        }
        taken = _LABEL_NAMES | {name.lower() for name in predicted}
        names = {}
        for name in (*atoms.info, *arrays):
            new = name
            if name.lower() in taken or (is_unit_field(name) and not name.startswith(REF)):
                new = REF + name
                while new in atoms.info or new in arrays:
                    new = REF + new
            names[name] = new

        info = {names[name]: value for name, value in atoms.info.items()}
        arrays = {names[name]: value for name, value in arrays.items()}
        spellings = {names[k]: text for k, text in sample.spellings.items() if k in atoms.info}
        for name, value in ({ERROR: result} if isinstance(result, str) else result).items():
            (arrays if name in per_atom else info)[name] = value
        return cls(sample.origin, atoms, info, arrays, spellings)


type Chunks = Iterable[Sequence[Record]]
type Units = Mapping[str, str]  # of the predictions
