"""The model's energy is a fix's, so LAMMPS's keywords `epair` and `evdwl` would leave it out."""

import re
from collections.abc import Sequence

FIX = "savenet"  # the ID of that fix
# Each keyword has its column's title, and the terms of a `compute pe` that stands in for it.
_COLUMNS = {"epair": ("E_pair", "pair kspace fix"), "evdwl": ("E_vdwl", "pair fix")}
_KEYWORD = r"(?<![\w{$])(epair|evdwl)(?!\w)"
_DEFINES_FORMULA = re.compile(r"variable\s+\S+\s+(equal|atom|vector)\s")
_TERMS = "evdwl ecoul elong ebond eangle edihed eimp"
_STYLES = {
    "one": "step temp epair emol etotal press",
    "multi": "etotal ke temp pe ebond eangle edihed eimp evdwl ecoul elong press",
    "yaml": f"step temp ke pe {_TERMS} press",
}


def has_pair_energy_in_a_formula(line: str) -> bool:
    """Say whether a command has one of those keywords in a variable's formula, or in `$(...)`."""
    formulas = [line[start.end() :]] if (start := _DEFINES_FORMULA.match(line)) else []
    formulas += [_up_to_its_bracket(rest) for rest in line.split("$(")[1:]]
    return any(re.search(_KEYWORD, formula) for formula in formulas)


def _up_to_its_bracket(text: str) -> str:
    """Return the text before the first closing bracket that it has not opened."""
    depth = 0
    for place, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth < 0:
            return text[:place]
    return text


class Thermo:
    """This notes the settings of the thermodynamic output, to give them again with the model."""

    def __init__(self, style: str = "one", columns: Sequence[str] = ()) -> None:
        self._style, self._columns = style, _STYLES.get(style, " ".join(columns)).split()
        self._modifications: list[str] = []  # the `thermo_modify` commands since `thermo_style`
        self._given: list[str] | None = None  # the columns that LAMMPS has now, if they are ours

    def modify(self, line: str) -> str:
        """Note a `thermo_modify` command, and return it as LAMMPS needs it now."""
        self._modifications.append(line)
        return line if self._given is None else _renamed(line)

    def commands(self, computes: Sequence[str], box_changes: bool) -> list[str]:
        """Return what puts the model's energy into the columns that lack it, before a run.

        `computes` are the IDs that are defined. LAMMPS's own styles show the volume of a box that
        changes.
        """
        lacking = [each for each in _COLUMNS if each in self._columns]
        columns = [*self._columns, *(["vol"] if box_changes and self._style in _STYLES else [])]
        if not lacking or columns == self._given:
            return []
        self._given = columns
        first, last = [], []
        for keyword in lacking:
            title, terms = _COLUMNS[keyword]
            if f"{FIX}_{keyword}" not in computes:
                first.append(f"compute {FIX}_{keyword} all pe {terms}")
            last.append(_renamed(f"thermo_modify colname {keyword} {title}"))
        if self._style in ("multi", "yaml"):
            last.append(f"thermo_modify line {self._style}")
        style = _renamed(f"thermo_style custom {' '.join(columns)}")
        return [*first, style, *last, *map(_renamed, self._modifications)]


def _renamed(line: str) -> str:
    return re.sub(_KEYWORD, rf"c_{FIX}_\1", line)
