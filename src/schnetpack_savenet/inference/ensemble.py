"""Several models as one, whose disagreement shows where none of them can be trusted."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from ase import Atoms

from .predictor import Predictor, Result

SPREADS = {"energy_std": "energy", "forces_std": "forces"}


class Ensemble:
    """Gives the mean of what all members predict, and with `energy` and `forces` their sample
    standard deviations, `energy_std` and `forces_std`.
    """

    def __init__(self, members: Sequence[Predictor]) -> None:
        if len(members) < 2:
            raise ValueError(f"a spread takes two models or more, but the list has {len(members)}")
        self.members = members
        shared = [name for name in members[0].properties if not self.refusal([name])]
        if not shared:
            raise ValueError("the models have no property in common")
        self.properties = shared + [spread for spread, name in SPREADS.items() if name in shared]
        units = members[0].units
        self.units = {name: units[SPREADS.get(name, name)] for name in self.properties}
        self.targets = {k: unit for k, unit in members[0].targets.items() if k in shared}
        self.usual_properties = [name for name in members[0].usual_properties if name in shared]
        self.conditions = {name for each in members for name in each.conditions}

    def refusal(self, names: Collection[str]) -> str | None:
        plain = {SPREADS.get(name, name) for name in names}
        return next(filter(None, (each.refusal(plain) for each in self.members)), None)

    def predict(
        self, frames: Iterable[Atoms], properties: Collection[str] | None = None
    ) -> list[Result]:
        """As `Predictor.predict`."""
        wanted = {*self.properties} - {"hessian"} if properties is None else properties
        frames, names = list(frames), {SPREADS.get(name, name) for name in wanted}
        results = []
        for each in zip(*(member.predict(frames, names) for member in self.members), strict=True):
            values = {name: np.array([result[name] for result in each]) for name in each[0]}
            spreads = {s: values[n].std(axis=0, ddof=1) for s, n in SPREADS.items() if n in values}
            results.append({name: stack.mean(axis=0) for name, stack in values.items()} | spreads)
        return results
