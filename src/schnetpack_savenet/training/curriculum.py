"""The curriculum leads a Lightning run through its `Stages`, and through its `Teacher`'s frames."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from fasteners import InterProcessLock
from pytorch_lightning import Trainer
from schnetpack import properties
from schnetpack.model import NeuralNetworkPotential

from ..data.cache import Batch
from ..data.module import CachedDataModule
from ..inference.model_file import Description
from ..io.labels import BY_KEY
from ..io.options import is_none
from ..protocols import HasRange, follows
from ..sampling.calculators import XTB, Labeller
from .comparison import Comparison
from .schedule import Clock
from .stages import Stages
from .teacher import Teacher, remove_labels

log = logging.getLogger(__name__)


@contextmanager
def _first_rank_alone(trainer: Trainer) -> Iterator[None]:
    """The other ranks wait at a file's lock, since a collective would give up after 30 minutes."""
    lock = InterProcessLock(".teacher.lock") if trainer.world_size > 1 else nullcontext()
    if trainer.is_global_zero:
        with lock:
            trainer.strategy.barrier()
            yield
    else:
        trainer.strategy.barrier()
        with lock:
            yield


class Curriculum:
    """`Task` calls this from its hooks.

    Args:
        stages: the arguments of `Stages`.
        teacher: "auto", "xtb", "none", or `module:callable` for any ASE calculator.
        has_parent: whether the run fine-tunes a model. "auto" then means none.
    """

    def __init__(self, stages: Mapping[str, float], teacher: str | None, has_parent: bool) -> None:
        self.stages, self._has_parent = Stages(**stages), has_parent
        if teacher == "auto":
            teacher = None if has_parent else XTB
        self._name = None if is_none(teacher) else teacher
        if self._name not in (None, XTB) and ":" not in str(self._name):
            raise ValueError(
                f"task.teacher is {teacher!r}, expected auto, xtb, none or module:callable"
            )
        self._teacher: Teacher | None = None
        self._n_trajectories = 0
        self._missing: set[str] = set()
        # These say what the latest validation means for the choice of the best weights.
        self.is_candidate, self.is_first_result = True, False

    @property
    def stage(self) -> str:
        """This names the present stage."""
        if self._teacher is not None and self.stages.is_taught:
            return f"learning from {self._teacher.labeller.title}"
        return "your labels" if self.stages.was_taught else f"cycle {self.stages.number}"

    def start(self, trainer: Trainer, data: CachedDataModule, description: Description) -> None:
        """Have the teacher label its frames, if their stage is still to come, and begin."""
        clock = Clock.of(trainer)
        if self.stages.is_over(clock):
            trainer.should_stop = True
            return
        if self._name is not None and (clock.step == 0 or self.stages.is_taught):
            self._teacher = Teacher(Labeller(self._name, str(data.launch_dir)), data, description)
            if clock.step == 0:
                self._label(trainer, self._teacher, description)
        if self._teacher is not None:
            self._teacher.load(self._n_trajectories)
            record = description.record["teacher"] = self._teacher.record
            if trainer.is_global_zero:
                log.info("%s has labelled %d frames.", record["name"], record["n_frames"])
            self._missing = {properties.energy} if self._teacher.lacks_energies else set()

        epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        interval = max(
            trainer.check_val_every_n_epoch or 1, self.stages.epochs_per_check(clock, epoch)
        )
        if trainer.check_val_every_n_epoch is not None:
            trainer.check_val_every_n_epoch = interval
        period = interval * epoch if trainer.enable_validation and len(data.val_dataset) else None
        has_teacher = self._teacher is not None
        self.stages.start(Clock.of(trainer), epoch, period, has_teacher, self._has_parent)

    def _label(self, trainer: Trainer, teacher: Teacher, description: Description) -> None:
        """The first rank labels, and all read its files."""
        clock, obstacle, n_trajectories = Clock.of(trainer), None, 0
        n_steps = self.stages.teacher_steps(clock)
        if n_steps < 1 or math.isinf(min(clock.max_steps, clock.max_seconds)):
            obstacle = "the run's length leaves it no share"
        else:
            with _first_rank_alone(trainer):
                if trainer.is_global_zero and not (obstacle := teacher.obstacle(clock.max_seconds)):
                    n_batches = n_steps * trainer.accumulate_grad_batches * trainer.world_size
                    n_trajectories = teacher.label(n_batches, clock.max_seconds)
        obstacle, self._n_trajectories = trainer.strategy.broadcast((obstacle, n_trajectories))
        if obstacle:
            self._teacher = None
            description.record.update(teacher=None, no_teacher_because=obstacle)
            if trainer.is_global_zero:
                log.warning(
                    "Training without the teacher %s: %s.", teacher.labeller.title, obstacle
                )

    def show_structures(self, models: list[NeuralNetworkPotential], device: torch.device) -> None:
        """Show the teacher's structures to the heads that ask to see what they are trained on."""
        heads = [
            head for model in models for head in model.output_modules if follows(head, HasRange)
        ]
        if self._teacher is not None and heads:
            for batch in self._teacher.structures():
                for head in heads:
                    head.widen_range({key: value.to(device) for key, value in batch.items()})

    def batch_for(self, trainer: Trainer, own: Batch, comparison: Comparison) -> Batch:
        """Return the teacher's next batch in its stage, and else the user's `own`."""
        if self._teacher is None or not self.stages.is_taught:
            return own
        # A step may sum several batches. Lightning has not counted the present one yet.
        per_step = trainer.accumulate_grad_batches
        in_epoch = trainer.fit_loop.epoch_loop.batch_idx + 1
        number = trainer.global_step * per_step + in_epoch % per_step
        batch = self._teacher.batch(number, trainer.global_rank, trainer.world_size)
        absent = set(comparison.targets.values()) - batch.keys()
        for key in absent:
            blanks = [BY_KEY[key].missing(n) for n in batch[properties.n_atoms].tolist()]
            batch[key] = torch.from_numpy(np.concatenate(blanks))
        return replace(comparison, incomplete=absent | self._missing).select(batch)

    def after_validation(self, trainer: Trainer, loss: float) -> None:
        """End the stage, and perhaps the run, if its schedule has finished."""
        clock, had_result = Clock.of(trainer), self.stages.has_result
        is_at_an_end = self.stages.is_at_an_end(clock)
        # Until a stage has finished, the best weights so far stand in for a result. Those that know
        # only the teacher never do.
        self.is_candidate = is_at_an_end or not (had_result or self.stages.is_taught)
        self.is_first_result = is_at_an_end and not had_result
        if is_at_an_end and not self.stages.finish(clock, loss):
            trainer.should_stop = True
            if clock.progress() < 1 and trainer.is_global_zero and not self.stages.was_taught:
                log.info("The run ends early, since more time would not lower its errors.")

    def end(self, trainer: Trainer) -> None:
        """Give up the teacher's frames, unless a resumed run would need them."""
        self._teacher = None
        if self._name and trainer.is_global_zero and not self.stages.is_taught:
            remove_labels()

    def state_dict(self) -> dict[str, Any]:
        return {"stages": self.stages.state_dict(), "n_trajectories": self._n_trajectories}

    def load_state_dict(self, stored: Mapping[str, Any]) -> None:
        self.stages.load_state_dict(stored["stages"])
        self._n_trajectories = stored["n_trajectories"]
