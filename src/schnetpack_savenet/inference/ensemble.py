"""Several models act as one, and their disagreement shows where none of them can be trusted."""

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
    """This gives the mean of what all its members predict.

    With `energy` and `forces` come their sample standard deviations, `energy_std` and `forces_std`.

    Args:
        members: two or more different models.
        names: what the user called the members, for messages.
    """

    def __init__(self, members: Sequence[Predictor], names: Sequence[str]) -> None:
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
        self.per_atom = members[0].per_atom
        self.targets = {k: unit for k, unit in members[0].targets.items() if k in shared}
        self.served = {key: name for key, name in members[0].served.items() if name in shared}
        self.usual_properties = [name for name in members[0].usual_properties if name in shared]

    def refusal(self, names: Collection[str]) -> str | None:
        """Return why some member cannot give all of `names`, or None if every one can."""
        plain = {SPREADS.get(name, name) for name in names}
        for member in self.members:
            if reason := member.refusal(plain):
                return reason
        return None

    def predict(
        self, frames: Iterable[Atoms], properties: Collection[str] | None = None
    ) -> list[Result]:
        """Return each structure's mean `properties`, by default all but the Hessian, in order.

        What a structure does not have is left out, as in `Predictor.predict`.
        """
        wanted = set(self.properties) - {"hessian"} if properties is None else properties
        frames = list(frames)
        names = {SPREADS.get(name, name) for name in wanted}
        by_member = [member.predict(frames, names) for member in self.members]
        return [_mean_and_spreads(results) for results in zip(*by_member, strict=True)]


def _mean_and_spreads(results: Sequence[Result]) -> Result:
    """Combine the members' results for one structure."""
    stacks = {}
    for name in results[0]:
        stacks[name] = np.array([result[name] for result in results])
    combined = {name: stack.mean(axis=0) for name, stack in stacks.items()}
    for spread, name in SPREADS.items():
        if name in stacks:
            combined[spread] = stacks[name].std(axis=0, ddof=1)
    return combined


def _are_identical(one: nn.Module, other: nn.Module) -> bool:
    first, second = list(one.parameters()), list(other.parameters())
    return len(first) == len(second) and all(map(torch.equal, first, second))


def _joint_description(descriptions: Sequence[Description]) -> Description:
    """Return the first description, cut down to what all accept, with the records of all."""
    first = descriptions[0]
    conditions: dict[str, list[float]] = {}
    for description in descriptions:
        for name, values in description.conditions.items():
            so_far = conditions.get(name, values)
            conditions[name] = sorted(set(so_far) & set(values))
    units = {}
    for name, unit in first.units.items():
        if all(name in each.units for each in descriptions):
            units[name] = unit
    return replace(
        first,
        cutoff=max(d.cutoff for d in descriptions if d.distance_unit == first.distance_unit),
        units=units,
        elements=sorted(set.intersection(*(set(each.elements) for each in descriptions))),
        conditions=conditions,
        equilibrium_only=any(each.equilibrium_only for each in descriptions),
        record={"members": [each.record for each in descriptions]},
    )
