"""A run reports its learning curve, and its errors on the test set."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from ..evaluation.errors import Errors, SampledErrors
from ..evaluation.plots import plot_errors, plot_learning_curve
from ..evaluation.table import PER_ATOM
from ..files import atomic_write
from ..io.labels import ENERGY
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
        self._per_atom = Errors()

    def add(self, name: str, predicted: Tensor, label: Tensor, sizes: Tensor) -> None:
        """Add the errors of a batch, whose structures have these `sizes`."""
        if not label.numel():
            return
        self._errors[name].add(predicted.numpy(force=True), label.numpy(force=True))
        if name == ENERGY.name:
            self._per_atom.add(
                *((x.flatten() / sizes).numpy(force=True) for x in (predicted, label))
            )

    def summary(self) -> dict[str, dict[str, float]]:
        return {name: errors.summary() for name, errors in self._errors.items()}

    def for_table(self) -> dict[str, dict[str, float]]:
        """Return the summary, with the energy's errors per atom first."""
        return ({PER_ATOM: self._per_atom.summary()} if self._per_atom else {}) | self.summary()

    def record(self) -> dict[str, dict[str, float]]:
        """Return the summary as files keep it, with the errors per atom among the energy's."""
        record = self.summary()
        if self._per_atom:
            per_atom = self._per_atom.summary()
            record[ENERGY.name] |= {f"{kind}_per_atom": per_atom[kind] for kind in ("mae", "rmse")}
        return record

    def write(self, units: Mapping[str, str | None], plot: bool) -> None:
        """Write `metrics.json` in the current folder, and with `plot` also `errors.png`."""
        report = {name: {**each, "unit": units[name]} for name, each in self.record().items()}
        with atomic_write(METRICS) as draft:
            draft.write_text(json.dumps(report, indent=2) + "\n")
        if plot and report:
            plot_errors(self._errors, units, Path("errors.png"))
