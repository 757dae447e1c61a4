"""A schedule follows the length of a run, whether that is set in epochs, steps or time."""

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Timer
from torch.optim import Optimizer


def progress(trainer: Trainer, steps_ahead: float = 0.0) -> float:
    """Return how much of the run is done, from 0 to 1, by whichever of its limits is nearest."""
    total = trainer.estimated_stepping_batches
    done = (trainer.global_step + steps_ahead) / total if total > 0 else 0.0
    for timer in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
            elapsed = timer.time_elapsed()
            # Clocks differ between ranks, and their learning rates must not.
            done = trainer.strategy.broadcast(max(done, elapsed / (elapsed + left)))
    return min(done, 1.0)


class WarmupDecay:
    """The learning rate rises linearly over the fraction `warmup` of the run, then falls to 0."""

    def __init__(self, optimizer: Optimizer, warmup: float = 0.05) -> None:
        if not 0 <= warmup < 1:
            raise ValueError(f"warmup is {warmup}, expected a fraction from 0 up to 1")
        self.optimizer, self.warmup = optimizer, warmup
        self.peaks = [group["lr"] for group in optimizer.param_groups]

    def move_to(self, done: float) -> None:
        """Set the learning rate for the point at which the fraction `done` of the run is over."""
        factor = done / self.warmup if done < self.warmup else (1 - done) / (1 - self.warmup)
        for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
            group["lr"] = factor * peak
