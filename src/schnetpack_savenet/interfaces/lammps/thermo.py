"""The model's energy is a fix's, so LAMMPS's keywords `epair` and `evdwl` would leave it out."""

import re
from collections.abc import Sequence

FIX = "savenet"  # the ID of that fix
_COLUMNS = {"epair": "E_pair", "evdwl": "E_vdwl"}
_KEYWORD = re.compile(r"(?<![\w{])(epair|evdwl)(?!\w)")
# A formula is the rest of an equal-style variable's command, or is evaluated on the spot.
_FORMULA = re.compile(r"(?<=\sequal\s).*|\$\(\S*\)", re.DOTALL)
_TERMS = "evdwl ecoul elong ebond eangle edihed eimp"
_STYLES = {
    "one": "step temp epair emol etotal press vol",
    "multi": f"etotal ke temp pe {_TERMS} press vol",
    "yaml": f"step temp ke pe {_TERMS} press vol",
}


def with_model_in_formulas(line: str) -> str:
    """Return the command with the model's energy added to those keywords in its formulas."""
    return _FORMULA.sub(lambda formula: _KEYWORD.sub(rf"(\1+f_{FIX})", formula[0]), line)


class Thermo:
    """This notes the settings of the thermodynamic output, to give them again with the model."""

    def __init__(self, style: str = "one", columns: Sequence[str] = ()) -> None:
        self._style, self._columns = style, _STYLES.get(style, " ".join(columns)).split()
        self.modifications: list[str] = []  # the `thermo_modify` commands since `thermo_style`
        self._is_done = False

    def commands(self) -> list[str]:
        """Return, the first time, what puts the model's energy into the columns that lack it."""
        lacking = [each for each in _COLUMNS if each in self._columns]
        if self._is_done or not lacking:
            return []
        self._is_done = True
        norms = re.findall(r"\bnorm\s+(\w+)", " ".join(self.modifications))
        divisor = "/atoms" if norms[-1:] in (["yes"], ["on"], ["true"], ["1"]) else ""
        first, last = [], []
        for keyword in lacking:
            first.append(f"variable {FIX}_{keyword} equal ({keyword}+f_{FIX}){divisor}")
            last.append(f"thermo_modify colname v_{FIX}_{keyword} {_COLUMNS[keyword]}")
        columns = [f"v_{FIX}_{each}" if each in lacking else each for each in self._columns]
        if {"pe", "etotal"}.isdisjoint(columns):  # Without one, LAMMPS adds up no energies.
            columns.append("pe")
        if self._style in ("multi", "yaml"):
            last.append(f"thermo_modify line {self._style}")
        return [*first, f"thermo_style custom {' '.join(columns)}", *last, *self.modifications]
