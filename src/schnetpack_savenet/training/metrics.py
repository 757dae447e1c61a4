"""The test errors of a run."""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from ..files import by_rename


class Errors:
    """Sums of errors per target, in float64, over all components."""

    def __init__(self) -> None:
        self._sums: dict[str, Tensor] = {}

    def add(self, name: str, predicted: Tensor, label: Tensor) -> None:
        error = (predicted.detach().double() - label).flatten()
        sums = torch.stack([error.new_tensor(len(error)), error.abs().sum(), error.square().sum()])
        self._sums[name] = self._sums.get(name, 0) + sums

    def summary(self) -> dict[str, dict[str, float]]:
        summary = {}
        for name, sums in self._sums.items():
            if sums[0]:
                mae, mse = (sums[1:] / sums[0]).tolist()
                summary[name] = {"mae": mae, "rmse": mse**0.5, "mse": mse}
        return summary

    def write(self, path: Path, units: Mapping[str, str | None]) -> None:
        report = {name: {**each, "unit": units[name]} for name, each in self.summary().items()}
        with by_rename(path) as draft:
            draft.write_text(json.dumps(report, indent=2) + "\n")
