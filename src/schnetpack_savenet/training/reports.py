"""A run reports its learning curve, and its errors on the test set."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from ..evaluation.errors import SampledErrors
from ..evaluation.plots import plot_errors, plot_learning_curve
from ..files import atomic_write
from .run_folder import METRICS


class LearningCurve:
    """This collects the losses of a run.

    Attributes:
        history: for each validation, the step, the mean training loss since the one before, and
            the validation loss.
    """

    def __init__(self) -> None:
        self.history: list[list[float]] = []
        self._total: Tensor | float = 0.0
        self._count = 0

    def add_training(self, loss: Tensor) -> None:
        self._total = self._total + loss.detach()
        self._count += 1

    def add_validation(self, step: int, loss: Tensor) -> None:
        if self._count:
            self.history.append([step, float(self._total) / self._count, float(loss)])
        self._total, self._count = 0.0, 0

    def plot(self) -> None:
        if self.history:
            plot_learning_curve(self.history, Path("learning_curve.png"))


class TestErrors:
    """This collects the errors of each output on the test set."""

    def __init__(self) -> None:
        self._errors: dict[str, SampledErrors] = defaultdict(SampledErrors)

    def add(self, name: str, predicted: Tensor, label: Tensor) -> None:
        if label.numel():
            self._errors[name].add(predicted.numpy(force=True), label.numpy(force=True))

    def summary(self) -> dict[str, dict[str, float]]:
        return {name: errors.summary() for name, errors in self._errors.items()}

    def write(self, units: Mapping[str, str | None], plot: bool) -> None:
        """Write `metrics.json` in the current folder, and with `plot` also `errors.png`."""
        report = {name: {**each, "unit": units[name]} for name, each in self.summary().items()}
        with atomic_write(METRICS) as draft:
            draft.write_text(json.dumps(report, indent=2) + "\n")
        if plot and report:
            plot_errors(self._errors, units, Path("errors.png"))
