"""This is what `spktrain` shows: the plan, one bar with the validation errors, and the result."""

import logging
import math
import shlex
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.callbacks import ProgressBar
from torch import Tensor
from tqdm import tqdm

from ..evaluation.table import PER_ATOM, shown, table, title_of
from ..inference.domain import symbols
from ..inference.model_file import FILE_NAME
from ..io.labels import ENERGY
from ..protocols import needs_of
from .schedule import Clock
from .targets import sizes_key

_LIBRARIES = "pytorch_lightning", "lightning_fabric"
_ONLY_IN_THE_LOG = "schnetpack.cli", "py.warnings"


def quiet_libraries() -> ExitStack:
    """Keep the libraries' routine messages and their warnings off the screen, until it is closed.

    Those of SchNetPack, and the warnings, still go to the run's log file.
    """
    stack = ExitStack()
    for logger in map(logging.getLogger, _LIBRARIES):
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.WARNING)
    for handler in logging.getLogger().handlers:
        if type(handler) is logging.StreamHandler:
            handler.setFormatter(logging.Formatter("%(message)s"))
            handler.addFilter(_is_for_the_screen)
            logging.captureWarnings(True)
            stack.callback(logging.captureWarnings, False)
    return stack


def _is_for_the_screen(record: logging.LogRecord) -> bool:
    return record.name not in _ONLY_IN_THE_LOG or record.levelno >= logging.ERROR


class Console(ProgressBar):
    """On a terminal this draws one bar. In a file it writes a line for each validation.

    Args:
        launch_dir: the folder that paths are shown from.
    """

    def __init__(self, launch_dir: str) -> None:
        super().__init__()
        self._launch_dir, self._is_enabled = Path(launch_dir), True
        self._bar: tqdm[Any] | None = None
        self._sums: dict[str, Tensor] = {}  # of absolute errors and of their number, by label
        self._errors = ""
        self._began: tuple[float, float] | None = None  # the time, and the progress then

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bar": None}

    def disable(self) -> None:
        self._is_enabled = False

    def enable(self) -> None:
        self._is_enabled = True

    def print(self, *args: Any, **kwargs: Any) -> None:
        if self._is_enabled:
            tqdm.write(" ".join(map(str, args)))
            sys.stdout.flush()

    def on_train_start(self, trainer: Any, task: Any) -> None:
        data, description = trainer.datamodule, task.description
        clock = Clock.of(trainer)
        sizes = map(len, (data.train_dataset, data.val_dataset, data.test_dataset))
        n_parameters = sum(each.numel() for each in task.model.parameters())
        lengths = [f"{clock.max_steps:,} steps"] if math.isfinite(clock.max_steps) else []
        if math.isfinite(clock.max_seconds):
            lengths.append(f"up to {tqdm.format_interval(clock.max_seconds)}")
        n_threads = torch.get_num_threads()
        where = "one CPU thread" if n_threads == 1 else f"{n_threads} CPU threads"
        if task.device.type == "cuda":
            where = torch.cuda.get_device_name(task.device)
        if trainer.world_size > 1:
            where = f"{trainer.world_size} ranks, each on {where}"
        self.print(
            f"data   {data.title}, of {symbols(description.elements)}: "
            + "{:,} structures train, {:,} validate, {:,} test".format(*sizes)
            + f"\nmodel  {type(task.model.representation).__name__} with {n_parameters:,} "
            f"parameters, for {', '.join(title_of(each.name) for each in task.outputs)}"
            f"\nplan   {' or '.join(lengths) or 'until it is stopped'}, in batches of "
            f"{data.source.batch_size}, on {where}"
            + (f"; resumed at step {clock.step:,}" if clock.step else "")
        )
        if "parent" in description.record:
            self.print(f"parent {description.record['parent']}")

    def on_train_batch_end(self, trainer: Any, task: Any, *_: Any) -> None:
        if self._began is None:  # The first step compiles, and says nothing of the speed.
            self._began = time.monotonic(), task.progress
            if self._is_enabled and sys.stdout.isatty():
                form = "{percentage:3.0f}%|{bar:12}| {desc}"
                self._bar = tqdm(total=1, bar_format=form, file=sys.stdout, dynamic_ncols=True)
        if self._bar is not None:
            self._bar.set_description_str(self._status(trainer, task), refresh=False)
            self._bar.update(task.progress - self._bar.n)

    def on_validation_start(self, *_: Any) -> None:
        self._sums = defaultdict(lambda: torch.zeros(()))

    def on_validation_batch_end(self, trainer: Any, task: Any, outputs: Any, *_: Any) -> None:
        predicted, labels = outputs["predicted"], outputs["labels"]
        for name, label in task.targets.items():
            errors = (predicted[name] - labels[label]).detach().abs()
            if name == ENERGY.name:
                name, errors = PER_ATOM, errors.flatten() / labels[sizes_key(label)]
            sums = torch.stack([errors.sum(), errors.new_full((), errors.numel())])
            self._sums[name] = self._sums[name] + sums

    def on_validation_end(self, trainer: Any, task: Any) -> None:
        parts = []
        for name, sums in self._sums.items():
            total, count = trainer.strategy.reduce(sums, reduce_op="sum").tolist()
            factor, unit = shown(name, _unit_of(name, task))
            if count:
                parts.append(f"{title_of(name)} {factor * total / count:.4g} {unit}".rstrip())
        # A teacher's labels are not those that validate, so errors would mean nothing yet.
        self._errors = "" if task.is_taught else f"validation MAE: {', '.join(parts)}"
        if self._bar is None:
            self.print(f"{task.progress:4.0%} {self._status(trainer, task)}")

    def on_train_end(self, trainer: Any, task: Any) -> None:
        if self._bar is not None:
            self._bar.set_description_str(self._errors, refresh=False)
            self._bar.update(1 - self._bar.n)
            self._bar.close()
        self._bar = self._began = None

    def on_test_end(self, trainer: Any, task: Any) -> None:
        errors = task.test_errors.for_table()
        entries = [(name, each, _unit_of(name, task)) for name, each in errors.items()]
        n_structures = len(trainer.datamodule.test_dataset)
        folder = Path.cwd()
        if folder.is_relative_to(self._launch_dir.resolve()):
            folder = folder.relative_to(self._launch_dir.resolve())
        self.print("\n" + table(f"test errors, on {n_structures:,} structures", entries))
        self.print(f"\nThe model is {folder / FILE_NAME}.")
        if not needs_of(task.model.representation).other_inputs:
            kind = "xyz" if task.description.cutoff else "csv"
            model = shlex.quote(str(folder))
            self.print(f"Next: savenet predict {model} new.{kind} -o predicted.{kind}")

    def _status(self, trainer: Any, task: Any) -> str:
        """Return the stage, the time that is left at most, and the latest errors."""
        stage = task.curriculum.stage if task.curriculum else f"epoch {trainer.current_epoch + 1}"
        left = ""
        if self._began is not None and task.progress > self._began[1]:
            rate = (task.progress - self._began[1]) / (time.monotonic() - self._began[0])
            left = f"{tqdm.format_interval((1 - task.progress) / rate)} left"
        return ", ".join(filter(None, [stage, left, self._errors]))


def _unit_of(name: str, task: Any) -> str | None:
    unit: str | None = task.description.units[ENERGY.name if name == PER_ATOM else name]
    return unit
