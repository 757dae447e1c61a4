"""This is Lightning's trainer, set up so that SchNetPack's data modules and checkpoints work."""

import logging
import signal
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.utilities.exceptions import SIGTERMException
from schnetpack.data import AtomsDataModule

from ..data.module import CachedDataModule
from ..inference.model_file import save_archive
from .console import Console
from .run_folder import pending_changes, settle_config

log = logging.getLogger(__name__)

_NEEDLESS_WARNINGS = (
    ".*does not have many workers",  # the cache needs none
    ".*smaller than the logging interval",  # steps are counted across epochs
    "Checkpoint directory .* is not empty",  # as on every resume
    "You have overridden `on_before_batch_transfer`",  # the data module has none of its own
    ".*LeafSpec",  # about Lightning's own use of torch
)


def _stop(cause: signal.Signals) -> NoReturn:
    print(f"Stopped by {cause.name}. Repeat the command to resume the run.", file=sys.stderr)
    sys.exit(128 + cause)


class _SafeCheckpointIO(TorchCheckpointIO):
    """This writes checkpoints atomically, and reads them without running code."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        # Lightning's own draft is in the system's temporary folder, often on another disk.
        save_archive(checkpoint, path)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: Any = None) -> Any:
        with Path(path).open("rb") as file:
            try:
                return torch.load(file, "cpu", weights_only=True)
            except Exception as error:  # a damaged archive can fail in any way
                raise ValueError(
                    f"the checkpoint {Path(path).absolute()} is damaged, or not from this package; "
                    "resume from another, as with run.ckpt_path=checkpoints/best.ckpt"
                ) from error


class _StepWatch(pl.Callback):
    """This notes whether a call of `fit` took any step."""

    has_trained = False

    def on_fit_start(self, *args: Any) -> None:
        self.has_trained = False

    def on_train_batch_end(self, *args: Any) -> None:
        self.has_trained = True


class Trainer(pl.Trainer):
    """This trainer caches any `AtomsDataModule`, and writes its checkpoints atomically.

    Args:
        launch_dir: where relative paths start, since Hydra changes into the run's folder.
        cache_dir: where caches go; by default beside the database.
        default_length: `max_epochs`, `max_steps` or `max_time`, for when none of them is given.
        options: those of Lightning's trainer.
    """

    def __init__(
        self,
        launch_dir: str = ".",
        cache_dir: str | None = None,
        default_length: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        given = {name: options.pop(name, None) for name in ("max_epochs", "max_steps", "max_time")}
        length = {name: value for name, value in given.items() if value is not None}
        options |= length or default_length or {}
        if options.keys() & given.keys():
            options.setdefault("max_epochs", -1)
        if options.get("accelerator", "auto") == "auto" and not torch.cuda.is_available():
            options["accelerator"] = "cpu"  # not Apple's GPU, which lacks float64 for the offsets
        callbacks = list(options.get("callbacks") or [])
        has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        if options.get("enable_progress_bar", True) and not has_bar:
            callbacks.append(Console(launch_dir))
        self._steps = _StepWatch()
        callbacks.append(self._steps)
        plugins = [*(options.get("plugins") or []), _SafeCheckpointIO()]
        options |= {"callbacks": callbacks, "plugins": plugins, "use_distributed_sampler": False}
        super().__init__(**options)
        self._launch_dir, self._cache_dir = launch_dir, cache_dir
        self._cached: CachedDataModule | None = None

    def fit(self, *args: Any, **options: Any) -> None:
        """Train. If the run was finished already, warn, or refuse where its settings changed."""
        self._call(super().fit, args, options)
        if self._steps.has_trained or not self.global_step:
            return
        changes = {}
        if self.is_global_zero:
            changes = pending_changes()
            settle_config(has_trained=False)
        changes = self.strategy.broadcast(changes)
        if changes:
            listed = "; ".join(
                f"{key} was {old}, and is {new}" for key, (old, new) in changes.items()
            )
            raise ValueError(
                f"the run in {Path.cwd()} is finished, so this would train nothing: {listed}. "
                "Choose another run.id, or extend the run with a greater length"
            )
        log.warning("The run in %s was finished already. Nothing was trained.", Path.cwd())

    def validate(self, *args: Any, **options: Any) -> Any:
        return self._call(super().validate, args, options)

    def test(self, *args: Any, **options: Any) -> Any:
        options.setdefault("verbose", not isinstance(self.progress_bar_callback, Console))
        return self._call(super().test, args, options)

    def _call(
        self, method: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        """Call a method of Lightning's trainer, with the data module replaced by a cached one."""
        path = options.get("ckpt_path")
        if path and not Path(path).exists() and Path(self._launch_dir, path).is_file():
            options["ckpt_path"] = Path(self._launch_dir, path)
        task = args[0] if args else options.get("model") or self.lightning_module
        wrap = partial(self._wrap, first=getattr(task, "data_transforms", ()))
        with warnings.catch_warnings():
            for message in _NEEDLESS_WARNINGS:
                warnings.filterwarnings("ignore", message)
            try:
                args = tuple(wrap(each) for each in args)
                options = {name: wrap(value) for name, value in options.items()}
                return method(*args, **options)
            except SIGTERMException:  # with which Lightning would exit as if all were done
                _stop(signal.SIGTERM)
            except SystemExit as error:  # Lightning makes a silent one of Ctrl-C.
                if isinstance(error.__context__, KeyboardInterrupt):
                    _stop(signal.SIGINT)
                raise

    def _wrap(self, argument: Any, first: Sequence[torch.nn.Module]) -> Any:
        """Return a data module as a `CachedDataModule`, and any other argument as it is."""
        if not isinstance(argument, AtomsDataModule):
            return argument
        if self._cached is None or self._cached.source is not argument:
            self._cached = CachedDataModule(argument, self._cache_dir, self._launch_dir, first)
        return self._cached
