"""Files name their atoms by symbols, by numbered symbols, or by types that the user must name."""

import re
from collections.abc import Iterable
from functools import cache

from ase.data import atomic_numbers

from ..options import Options, items_of

_ISOTOPES = {"D": "H", "T": "H"}
# In capitals, these are also what proteins and force fields call atoms of C, H, N, O, P or S.
_ATOM_NAMES = {
    *("CA", "CD", "CE", "CM", "CN", "CO", "CR", "CS", "HE", "HF", "HG", "HO", "HS"),
    *("NA", "NB", "ND", "NE", "NH", "NO", "NP", "OG", "OS", "PA", "PB", "SG"),
}


def refuse_ambiguous(symbol: str) -> None:
    """Raise an error for a label such as CA, which may be calcium or an alpha carbon."""
    if (letters := symbol[:2]) in _ATOM_NAMES:
        raise ValueError(
            f"the atom {symbol!r} could be {letters.capitalize()} or {letters[0]}; write the "
            "symbol of its element"
        )


@cache
def number_of(symbol: str) -> int:
    """Return the atomic number for a symbol such as Cu, O1, Fe_up, D or 29."""
    if symbol.isdecimal() and 0 < int(symbol) < 119:
        return int(symbol)
    match = re.fullmatch(r"([A-Za-z]{1,2})(\d*|_\w*)", symbol)
    element = match[1].capitalize() if match else ""
    element = _ISOTOPES.get(element, element)
    if element not in atomic_numbers:
        raise ValueError(f"{symbol!r} is not the symbol of an element")
    refuse_ambiguous(symbol)
    return atomic_numbers[element]


def numbers_of_types(types: Iterable[int], options: Options) -> list[int]:
    """Return the atomic numbers for atom types that are counted from 1."""
    types = list(types)
    elements = [] if options.types is None else items_of(options.types)
    if not 1 <= min(types) <= max(types) <= len(elements):
        raise ValueError(
            f"its atoms have numbered types up to {max(types)}, and no elements; name one for each "
            "type, in order, with --types=Cu,O (data.types=[Cu,O] in spktrain)"
        )
    return [number_of(elements[each - 1]) for each in types]
