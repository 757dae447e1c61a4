"""These replace SchNetPack's checkpoint and averaging callbacks, and take the same options."""

import logging
import math
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.trainer.states import TrainerFn

from .run_folder import METRICS, settle_config
from .schedule import Clock

log = logging.getLogger(__name__)


class WeightAverage(Callback):
    """This has the task keep an exponential moving average of the weights, beside the raw ones."""

    def __init__(self, decay: float) -> None:
        if not 0 <= decay < 1:
            raise ValueError(f"decay is {decay}, expected 0 or more and under 1")
        self.decay = decay

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        pl_module.average_decay = self.decay


class Checkpoints(ModelCheckpoint):
    """This keeps the best checkpoint with its model files, and `last.ckpt` after every epoch.

    Args:
        model_path: where `best_model` goes. `model.safetensors` is written beside it.
        save_last: whether to write `last.ckpt`. Until it has validated, a run always does.
        options: those of Lightning's `ModelCheckpoint`.
    """

    def __init__(self, model_path: str, save_last: bool = True, **options: Any) -> None:
        # Lightning's own last.ckpt is only written along with a best one.
        super().__init__(save_on_train_epoch_end=False, enable_version_counter=False, **options)
        self.model_path = model_path
        self.keep_last = save_last
        self._first_step = 0
        self._has_saved = False

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        super().on_train_start(trainer, pl_module)
        self._first_step = trainer.global_step
        self._has_saved = False
        if trainer.global_step and pl_module.has_new_objective:
            # The best score so far was measured by another loss, which no new score might beat.
            self._forget_best()
            for each in trainer.early_stopping_callbacks:
                each.best_score = torch.tensor(math.inf if each.mode == "min" else -math.inf)
                each.wait_count = 0

    def _forget_best(self) -> None:
        self.best_model_score = None
        self.best_k_models = {}
        self.kth_value = torch.tensor(math.inf if self.mode == "min" else -math.inf)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        super().on_train_end(trainer, pl_module)
        was_resumed = self._first_step > 0
        if was_resumed and trainer.global_step > self._first_step and not self._has_saved:
            log.warning("No epoch since resuming validated better, so the model stays as it was.")

    def _save_model(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            Path(METRICS).unlink(missing_ok=True)  # they are those of the model being replaced
        pl_module.save_model(self.model_path)
        self._has_saved = True

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        super().on_train_batch_end(trainer, *args, **kwargs)
        if trainer.should_stop or Clock.of(trainer).progress() >= 1:
            # The final weights get their turn, even mid-epoch or between validations.
            trainer.should_stop = True
            trainer.check_val_every_n_epoch = 1

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if (curriculum := pl_module.curriculum) and trainer.state.fn == TrainerFn.FITTING:
            if not curriculum.is_candidate:
                return
            if curriculum.is_first_result:
                self._forget_best()
        before = self.best_model_score
        super().on_validation_end(trainer, pl_module)
        if self.best_model_score != before and trainer.state.fn == TrainerFn.FITTING:
            self._save_model(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.fast_dev_run:
            return
        # An epoch of a small data set can take less time than writing a checkpoint does.
        is_between_checks = (trainer.current_epoch + 1) % (trainer.check_val_every_n_epoch or 1)
        if pl_module.curriculum and is_between_checks and math.isinf(Clock.of(trainer).max_steps):
            return
        last = str(Path(self.dirpath or ".", "last.ckpt"))
        never_validated = self.best_model_score is None
        if never_validated:
            self.best_model_path = last
        if self.keep_last or never_validated:
            trainer.save_checkpoint(last, weights_only=False)
        if never_validated and not pl_module.is_taught:
            self._save_model(trainer, pl_module)
        if trainer.is_global_zero:
            settle_config(has_trained=True)

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        """Write the best model's files again, now with its test errors."""
        if trainer.ckpt_path and Path(trainer.ckpt_path) == Path(self.best_model_path):
            pl_module.save_model(self.model_path)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the state, with its paths in this run's folder, which may have been moved."""

        def here(path: str) -> str:
            if not path:
                return path
            return str(Path(self.dirpath or ".", Path(path).name))

        names = ("best_model_path", "kth_best_model_path", "last_model_path")
        moved = {name: here(state_dict[name]) for name in names}
        scores = {here(path): score for path, score in state_dict["best_k_models"].items()}
        super().load_state_dict(
            state_dict | moved | {"dirpath": self.dirpath, "best_k_models": scores}
        )
