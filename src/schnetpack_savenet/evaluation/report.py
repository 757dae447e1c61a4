"""A report gives a model's errors overall, by element, by kind, and for the worst structures."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.stress import voigt_6_to_full_3x3_stress

from ..io.labels import STRESS
from ..units import to_ase
from .errors import Errors, SampledErrors
from .table import PER_ATOM, header, row, shown, table, title_of

_N_WORST = 5


class Report:
    """This gathers errors structure by structure. Its `str` is a table of them."""

    def __init__(
        self,
        units: Mapping[str, str | None],
        trained_units: Mapping[str, str | None],
        per_atom: Collection[str],
    ) -> None:
        """Errors are gathered in `units`, and shown as they were in training."""
        self.units, self._per_atom = {**units, PER_ATOM: "eV"}, per_atom
        self._trained_units = {**trained_units, PER_ATOM: "eV"}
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
            pairs = {PER_ATOM: tuple(each / len(atoms) for each in pairs["energy"])} | pairs
        formula = atoms.get_chemical_formula()
        for name, (got, label) in pairs.items():
            if np.size(label) != np.size(got):
                raise ValueError(
                    f"{origin}: {name} has {np.size(label)} values, not {np.size(got)}"
                )
            got, label, numbers = np.asarray(got), np.reshape(label, np.shape(got)), atoms.numbers
            if name == STRESS.name:  # Training counts nine components.
                got, label = map(voigt_6_to_full_3x3_stress, (got, label))
            is_known = np.isfinite(got + label)
            if name in self._per_atom:
                rows = is_known.reshape(len(atoms), -1).all(axis=1)
                got, label, numbers = got[rows], label[rows], numbers[rows]
            if not len(numbers) or not np.isfinite(label).all():
                continue
            self.overall[name].add(got, label)
            self.counts[name] += 1
            for number in np.unique(numbers):
                own = numbers == number if name in self._per_atom else ...
                group = self._groups[name, "by_element", chemical_symbols[number]]
                group.add(got[own], label[own])
            if "config_type" in atoms.info:
                self._groups[name, "by_config_type", str(atoms.info["config_type"])].add(got, label)
            entry = float(np.abs(got - label).mean()), origin, formula
            if len(self._worst[name]) < _N_WORST:
                heapq.heappush(self._worst[name], entry)
            else:
                heapq.heappushpop(self._worst[name], entry)

    def summary(self) -> dict[str, dict[str, Any]]:
        """Return all that the table says, by property, as plain data."""
        entries = self._entries().items()
        return {"energy_per_atom" if name == PER_ATOM else name: each for name, each in entries}

    def _entries(self) -> dict[str, dict[str, Any]]:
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
        lines, overall = [], []
        for name, entry in self._entries().items():
            trained = self._trained_units.get(name, entry["unit"])
            to_trained = to_ase(entry["unit"]) / to_ase(trained)
            overall.append((name, {k: to_trained * entry[k] for k in ("mae", "rmse")}, trained))
            factor, unit = shown(name, trained)
            factor *= to_trained
            lines.append(header(f"{title_of(name)} / {unit}" if unit else title_of(name)))
            for kind in ("element", "config_type"):
                groups = entry[f"by_{kind}"].items()
                lines += [row(f"{kind} {key}", each, factor) for key, each in groups]
            for each in entry["worst"]:
                title = f"worst: {each['formula']}"
                lines.append(f"  {title:<40}{factor * each['mae']:>11.4g}   {each['structure']}")
            lines.append("")
        n_structures = max(self.counts.values())
        return "\n".join([*lines, table(f"errors, on {n_structures:,} structures", overall), ""])
