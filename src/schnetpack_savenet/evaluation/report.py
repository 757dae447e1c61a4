"""A report gives a model's errors overall, by element, by kind, and for the worst structures."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from ..io.labels import is_per_atom
from ..units import pretty
from .errors import Errors, SampledErrors

_N_WORST = 5


class Report:
    """This gathers errors structure by structure. Its `str` is a table of them."""

    def __init__(self, units: Mapping[str, str | None]) -> None:
        self.units = {**units, "energy_per_atom": "eV"}
        self.overall: dict[str, SampledErrors] = defaultdict(SampledErrors)
        self.counts: dict[str, int] = defaultdict(int)
        self._groups: dict[tuple[str, str, str], Errors] = defaultdict(Errors)
        self._worst: dict[str, list[tuple[float, str, str]]] = defaultdict(list)

    def add(
        self, origin: str, atoms: Atoms, predicted: Mapping[str, Any], labels: Mapping[str, Any]
    ) -> None:
        """Add the errors of one structure, which `origin` names.

        An element has the forces on its atoms, and the other errors of the structures it is in.
        """
        pairs = {name: (predicted[name], labels[name]) for name in labels if name in predicted}
        if "energy" in pairs:
            pairs["energy_per_atom"] = tuple(each / len(atoms) for each in pairs["energy"])
        formula = atoms.get_chemical_formula()
        elements = np.unique(atoms.numbers)
        for name, (got, label) in pairs.items():
            if np.size(label) != np.size(got):
                raise ValueError(
                    f"{origin}: {name} has {np.size(label)} values, not {np.size(got)}"
                )
            label = np.reshape(label, np.shape(got))
            self.overall[name].add(got, label)
            self.counts[name] += 1
            for number in elements:
                own = atoms.numbers == number if is_per_atom(name) else ...
                group = self._groups[name, "by_element", chemical_symbols[number]]
                group.add(np.asarray(got)[own], label[own])
            if "config_type" in atoms.info:
                self._groups[name, "by_config_type", str(atoms.info["config_type"])].add(got, label)
            entry = float(np.abs(got - label).mean()), origin, formula
            if len(self._worst[name]) < _N_WORST:
                heapq.heappush(self._worst[name], entry)
            else:
                heapq.heappushpop(self._worst[name], entry)

    def summary(self) -> dict[str, dict[str, Any]]:
        """Return all that the table says, by property, as plain data."""
        summary: dict[str, dict[str, Any]] = {}
        for name, errors in self.overall.items():
            worst = sorted(self._worst[name], reverse=True)
            summary[name] = {
                **errors.summary(),
                "unit": self.units[name],
                "n_structures": self.counts[name],
                "by_element": {},
                "by_config_type": {},
                "worst": [
                    {"mae": mae, "structure": origin, "formula": formula}
                    for mae, origin, formula in worst
                ],
            }
        for (name, kind, group), own in sorted(self._groups.items()):
            summary[name][kind][group] = own.summary()
        return summary

    def __str__(self) -> str:
        lines = []
        for name, entry in self.summary().items():
            unit = f" / {pretty(entry['unit'])}" if entry["unit"] else ""
            rows = [(f"all {entry['n_structures']} structures", entry)]
            rows += [(f"element {key}", each) for key, each in entry["by_element"].items()]
            rows += [(f"config_type {key}", each) for key, each in entry["by_config_type"].items()]
            lines.append(f"{name + unit:<42}{'MAE':>11}{'RMSE':>11}")
            lines += [f"  {key:<40}{each['mae']:>11.4g}{each['rmse']:>11.4g}" for key, each in rows]
            lines += [
                f"  {'worst: ' + each['formula']:<40}{each['mae']:>11.4g}   {each['structure']}"
                for each in entry["worst"]
            ]
            lines.append("")
        return "\n".join(lines)
