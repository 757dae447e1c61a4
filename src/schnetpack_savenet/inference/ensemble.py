"""Several models as one, whose disagreement shows where none of them can be trusted."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch
from ase import Atoms
from torch import nn

from .model_file import Description
from .predictor import Predictor, Result

SPREADS = {"energy_std": "energy", "forces_std": "forces"}


class Ensemble:
    """Gives the mean of what all members predict, and with `energy` and `forces` their sample
    standard deviations, `energy_std` and `forces_std`.
    """

    def __init__(self, members: Sequence[Predictor], names: Sequence[str]) -> None:
        """`names` are what the user called the members, for messages."""
        if len(members) < 2:
            raise ValueError(f"a spread takes two models or more, but the list has {len(members)}")
        for (first, one), (second, other) in combinations(zip(names, members, strict=True), 2):
            if _are_identical(one.model, other.model):
                raise ValueError(
                    f"the members {first} and {second} are identical, so their spread would be 0; "
                    "train them with different seeds, as with seed=1"
                )
        self.members = members
        self.model = nn.ModuleList(each.model for each in members)
        self.description = _joint_description([each.description for each in members])
        shared = [name for name in members[0].properties if not self.refusal([name])]
        if not shared:
            raise ValueError("the models have no property in common")
        self.properties = shared + [spread for spread, name in SPREADS.items() if name in shared]
        units = members[0].units
        self.units = {name: units[SPREADS.get(name, name)] for name in self.properties}
        self.targets = {k: unit for k, unit in members[0].targets.items() if k in shared}
        self.served = {key: name for key, name in members[0].served.items() if name in shared}
        self.usual_properties = [name for name in members[0].usual_properties if name in shared]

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


def _are_identical(one: nn.Module, other: nn.Module) -> bool:
    first, second = list(one.parameters()), list(other.parameters())
    return len(first) == len(second) and all(map(torch.equal, first, second))


def _joint_description(descriptions: Sequence[Description]) -> Description:
    """Return the first member's, cut down to what all accept. Its record lists those of all."""
    first = descriptions[0]
    conditions = {}
    for name in {name: None for each in descriptions for name in each.conditions}:
        values = [set(each.conditions[name]) for each in descriptions if name in each.conditions]
        conditions[name] = sorted(set.intersection(*values))
    return replace(
        first,
        cutoff=max(d.cutoff for d in descriptions if d.distance_unit == first.distance_unit),
        units={
            k: unit for k, unit in first.units.items() if all(k in d.units for d in descriptions)
        },
        elements=sorted(set.intersection(*(set(each.elements) for each in descriptions))),
        conditions=conditions,
        equilibrium_only=any(each.equilibrium_only for each in descriptions),
        record={"members": [each.record for each in descriptions]},
    )
