"""A schedule follows the length of a run, whether that is set in epochs, steps or time."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Timer
from torch.optim import Optimizer


class Clock(NamedTuple):
    """This says how long a run has lasted, and how long it may. A limit may be infinite."""

    step: int
    seconds: float
    max_steps: float
    max_seconds: float

    @classmethod
    def of(cls, trainer: Trainer) -> "Clock":
        seconds, max_seconds = 0.0, math.inf
        for timer in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
                max_seconds = round(timer.time_elapsed() + left, 1)
                # Clocks differ between ranks, and their learning rates must not.
                seconds = trainer.strategy.broadcast(timer.time_elapsed())
        max_steps = trainer.estimated_stepping_batches
        return cls(
            trainer.global_step, seconds, max_steps if max_steps > 0 else math.inf, max_seconds
        )

    def progress(self, steps_ahead: float = 0.0) -> float:
        """Return how much of the run is done, from 0 to 1, by whichever limit is nearest."""
        by_time = self.seconds / self.max_seconds if self.max_seconds else 1.0
        return min(1.0, max((self.step + steps_ahead) / self.max_steps, by_time))


class WarmupDecay:
    """The learning rate rises linearly over the fraction `warmup` of the run, then falls to 0."""

    def __init__(self, optimizer: Optimizer, warmup: float = 0.05) -> None:
        if not 0 <= warmup < 1:
            raise ValueError(f"warmup is {warmup}, expected a fraction from 0 up to 1")
        self.optimizer, self.warmup = optimizer, warmup
        self.peaks = [group["lr"] for group in optimizer.param_groups]

    def restart(self, settings: Mapping[str, Any]) -> None:
        """Take the peak of the rate and the weight decay from the optimiser's `settings`."""
        self.peaks = [settings["lr"]] * len(self.peaks)
        for group in self.optimizer.param_groups:
            group["weight_decay"] = settings["weight_decay"]

    def move_to(self, done: float) -> None:
        """Set the learning rate for the point at which the fraction `done` of the run is over."""
        factor = done / self.warmup if done < self.warmup else (1 - done) / (1 - self.warmup)
        for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
            group["lr"] = factor * peak
