"""This gives LAMMPS the command `pair_style savenet`, as a `pair_style zero` and a `fix external`.

The first makes LAMMPS keep ghost atoms, and the second adds the forces. Whatever would then miss
the model's part without a word is rewritten, or refused by name.
"""

import ctypes
import re
from itertools import pairwise
from typing import Any

import numpy as np

from .engine import Model, add_to_log, ending_all_ranks
from .script import words_of
from .thermo import FIX, Thermo, has_pair_energy_in_a_formula

STYLE = "savenet"
_OPTIONS = "float32", "float64", "extrapolate"
_USAGE = f"pair_style {STYLE} MODEL [{' '.join(_OPTIONS)}]"
_TO_LAMMPS = [0, 1, 2, 5, 4, 3]  # Voigt's order ends yz xz xy, and LAMMPS's xy xz yz.

_RUNS = {"run", "minimize", "rerun", "dynamical_matrix", "third_order"}
# These styles are refused, each by a pattern and with the reason.
_REFUSED = {
    "fix": (
        r"gcmc|widom|sgcmc|charge/regulation|numdiff.*",
        "its trial energies would leave the model out",
    ),
    "compute": (
        r"pair|pair/local|group/group|fep.*|born/matrix|heat/flux.*|.*/tally|stress/(?!atom$).*"
        r"|centroid/stress/atom",
        "it takes the energy for a sum over pairs",
    ),
}
_BOX_CHANGERS = r"(.*/)?np[th].*|deform.*|press/.*|box/relax"
_SUMS_OF_TERMS = "pe", "pe/atom", "pressure", "stress/atom"


class PairStyle:
    """This passes commands on to LAMMPS, and serves the model that they ask for."""

    def __init__(self, lmp: Any, comm: Any) -> None:
        self._lmp, self._comm = lmp, comm
        self._clear()

    def _clear(self) -> None:
        self._model: Model | None = None
        self._is_overlaid = self._is_from_restart = False
        self._obstacles: dict[tuple[str, ...], str] = {}  # by the command that brought each
        self._thermo = Thermo()
        self._fixes: dict[str, str] = {}  # the style of each that the script has defined

    def inspect(self, line: str) -> None:
        """Refuse a formula that would leave the model out, now or when there is a model."""
        subject = tuple(words_of(line)[:2])
        if line.startswith("variable"):
            self._obstacles.pop(subject, None)
        if has_pair_energy_in_a_formula(line):
            obstacle = "epair or evdwl in a formula, since the model is a fix; use pe"
            if self._model is not None:
                raise ValueError(f"pair_style {STYLE} cannot serve {obstacle}")
            if line.startswith("variable"):
                self._obstacles[subject] = obstacle

    def execute(self, name: str, line: str) -> None:
        """Run one command, whose first word is `name`."""
        if name in ("fix", *_RUNS):
            self._define_fix()
        if name in _RUNS:
            self._prepare_run()
        if (handle := getattr(self, f"_on_{name}", None)) is None:
            self._lmp.command(line)
        else:
            line = self._lmp.expand(line)
            handle(line, *words_of(line)[1:])

    def _define_fix(self) -> None:
        """It must come before the user's fixes, since one like `setforce` acts on its forces."""
        if self._lmp.extract_setting("box_exist") and not self._lmp.has_id("fix", FIX):
            self._lmp.command(f"fix {FIX} all external pf/callback 1 1")
            self._lmp.set_fix_external_callback(FIX, self._add_forces)

    def _prepare_run(self) -> None:
        if self._is_from_restart:
            raise ValueError(f"a restart file holds no model; repeat {_USAGE} and pair_coeff")
        if self._model is not None:
            for obstacle in self._obstacles.values():
                raise ValueError(f"pair_style {STYLE} cannot serve {obstacle}")
            self._model.check_masses()
            box_changes = any(re.fullmatch(_BOX_CHANGERS, each) for each in self._fixes.values())
            for command in self._thermo.commands(self._lmp.available_ids("compute"), box_changes):
                self._lmp.command(command)

    def _add_forces(self, _: Any, step: int, n_own: int, *arrays: np.ndarray) -> None:
        lmp, forces = self._lmp, arrays[-1]
        with ending_all_ranks(lmp, self._comm):
            if self._model is None:
                energies, values, virials = np.zeros(n_own), np.zeros(3), np.zeros((n_own, 6))
            else:
                energies, values, virials = self._model.compute(self._model.region())
            if n_own:
                forces[:] = values
            virials = np.ascontiguousarray(-virials[:, _TO_LAMMPS])
            energy, *virial = self._comm.allreduce(np.append(energies.sum(), virials.sum(axis=0)))
            lmp.fix_external_set_energy_global(FIX, energy)
            lmp.fix_external_set_virial_global(FIX, virial)
            # The wrappers of these two would copy the numbers one by one, in Python.
            row = ctypes.POINTER(ctypes.c_double)
            rows = virials.ctypes.data + virials.strides[0] * np.arange(n_own)
            where = lmp.lmp, FIX.encode()
            lmp.lib.lammps_fix_external_set_energy_peratom(*where, energies.ctypes.data_as(row))
            lmp.lib.lammps_fix_external_set_virial_peratom(
                *where, rows.ctypes.data_as(ctypes.POINTER(row))
            )

    # Each of the following gets a command with its variables replaced, and then its arguments.

    def _on_pair_style(self, line: str, *words: str) -> None:
        self._model, self._is_from_restart = None, False
        if STYLE not in words:
            self._lmp.command(line)
            return
        add_to_log(self._lmp, line)
        place = words.index(STYLE)
        before, after = words[:place], list(words[place + 1 :])
        self._is_overlaid = bool(before)
        if before and before[0] != "hybrid/overlay":
            raise ValueError(f"{STYLE} can be part of hybrid/overlay, but not of {before[0]}")
        path, options = after.pop(0) if after else None, []
        while after and after[0] in _OPTIONS:
            options.append(after.pop(0))
        if path is None or (after and not before):
            raise ValueError(f"expected {_USAGE}")
        dtype = next((each for each in options if each.startswith("float")), None)
        self._model = Model(self._lmp, self._comm, path, dtype, "extrapolate" in options)
        cutoff = repr(self._model.subdomain.cutoff)
        self._lmp.command(" ".join(["pair_style", *before, "zero", cutoff, "nocoeff", *after]))

    def _on_pair_coeff(self, line: str, *words: str) -> None:
        if self._model is None or (self._is_overlaid and words[2:3] != (STYLE,)):
            self._lmp.command(line)
            return
        if words[:2] != ("*", "*"):
            raise ValueError("the model serves all atom types, as in pair_coeff * * Cu Au")
        add_to_log(self._lmp, line)
        self._lmp.command("pair_coeff * * zero" if self._is_overlaid else "pair_coeff * *")
        self._model.name_types(words[3:] if self._is_overlaid else words[2:])

    def _on_read_restart(self, line: str, *_: str) -> None:
        self._lmp.command(line)
        self._model = None
        self._is_from_restart = self._lmp.extract_global("pair_style") in ("zero", "hybrid/overlay")

    def _on_thermo_style(self, line: str, *words: str) -> None:
        self._lmp.command(line)
        self._thermo = Thermo(words[0], words[1:])

    def _on_thermo_modify(self, line: str, *_: str) -> None:
        self._lmp.command(self._thermo.modify(line))

    def _on_write_data(self, line: str, *words: str) -> None:
        self._lmp.command(line if self._model is None else f"{line} nocoeff")

    def _on_replicate(self, line: str, *_: str) -> None:
        """LAMMPS cannot replicate with our fix, which would come back behind the user's."""
        if self._lmp.has_id("fix", FIX):
            fixes = self._lmp.available_ids("fix")
            if later := [name for name in fixes[fixes.index(FIX) + 1 :] if name in self._fixes]:
                raise ValueError(f"replicate needs `unfix {later[0]}` first; define it again after")
            self._lmp.command(f"unfix {FIX}")
        self._lmp.command(line)

    def _on_clear(self, line: str, *_: str) -> None:
        self._lmp.command(line)
        self._clear()

    def _on_fix(self, line: str, *words: str) -> None:
        if words[:1] == (FIX,):
            raise ValueError(f"the ID {FIX} is that of the model's own fix; choose another")
        self._note("fix", *words)
        self._lmp.command(line)
        self._fixes[words[0]] = words[2]

    def _on_compute(self, line: str, *words: str) -> None:
        self._note("compute", *words)
        self._lmp.command(line)

    def _note(self, kind: str, name: str = "", _: str = "", style: str = "", *words: str) -> None:
        """Note a fix or a compute that would be wrong in a run with the model."""
        pattern, reason = _REFUSED[kind]
        reason = reason if re.fullmatch(pattern, style) else ""
        if kind == "compute" and style in _SUMS_OF_TERMS and "pair" in words and "fix" not in words:
            reason = "the model counts under the keyword fix, so add that to pair"
        self._obstacles.pop((kind, name), None)
        if reason:
            self._obstacles[kind, name] = f"{kind} {style}: {reason}"

    def _on_unfix(self, line: str, *words: str) -> None:
        self._lmp.command(line)
        self._obstacles.pop(("fix", *words), None)
        self._fixes.pop(words[0], None)

    def _on_uncompute(self, line: str, *words: str) -> None:
        self._obstacles.pop(("compute", *words), None)
        self._lmp.command(line)

    def _on_neigh_modify(self, line: str, *words: str) -> None:
        for keyword, value in pairwise(words):
            if keyword in ("exclude", "include"):
                self._obstacles.pop((keyword,), None)
                if value not in ("none", "all"):
                    self._obstacles[keyword,] = f"neigh_modify {keyword}"
        self._lmp.command(line)

    def _on_run_style(self, line: str, *words: str) -> None:
        self._obstacles.pop(("run_style",), None)
        if words != ("verlet",):
            self._obstacles["run_style",] = line
        self._lmp.command(line)
