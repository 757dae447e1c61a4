"""A run's folder says what was run. `RunFolder` sees to that around SchNetPack's `spktrain`."""

import logging
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from fasteners import InterProcessLock
from hydra import compose
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import InstantiationException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import (
    InterpolationToMissingValueError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from ..errors import one_line
from ..files import atomic_write
from ..inference.model_file import FILE_NAME
from ..io.table import is_table
from .console import quiet_libraries
from .run_config import CHOICES, differences, leaves, plain, resumed

log = logging.getLogger(__name__)

CONFIG = "config.yaml"
SPLIT = "split.npz"
METRICS = "metrics.json"  # Only a finished run has it.
# A resumed run's config waits under this name until it has trained something.
_PENDING = ".config.pending.yaml"
_NEW_RUN = "choose another run.id"
_MISTAKES = (
    OSError,
    ValueError,
    FloatingPointError,
    MisconfigurationException,
    OmegaConfBaseException,
)


class RunFolder(Callback):
    """This Hydra callback claims the folder, and decides whether to begin, resume or stop.

    It also reports a user's mistake in one line. Hydra turns an exception in a callback into a
    warning, so this one stops by `SystemExit`.
    """

    def __init__(self) -> None:
        self._lock: InterProcessLock | None = None
        self._is_sweep = False
        self._quiet = ExitStack()

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Start a single run. Hydra goes on with this `config`, so a stored one can replace it."""
        HydraConfig.instance().set_config(config)  # for ${hydra:...}, which it sets up only later
        self._start(config, Path(config.hydra.run.dir), can_restore=True)

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        self._is_sweep = True

    def on_job_start(self, config: DictConfig, **kwargs: Any) -> None:
        if not config.get("print_config"):
            self._quiet = quiet_libraries()
        if self._is_sweep:  # whose jobs have their copies of the config by now
            self._start(config, Path.cwd(), can_restore=False)

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        self._quiet.close()
        self._release()

    def on_run_end(self, config: DictConfig, **kwargs: Any) -> None:
        job = kwargs["job_return"]
        if job.status != JobStatus.FAILED or os.environ.get("HYDRA_FULL_ERROR") == "1":
            return
        try:
            _ = job.return_value
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, InstantiationException) and cause.__cause__:
                cause = cause.__cause__
            if isinstance(cause, MissingMandatoryValue | InterpolationToMissingValueError):
                key = next(key for key, value in leaves(plain(config)) if value == "???")
                sys.exit(f"spktrain: {key} has no value; give one, as in {key}=...")
            if isinstance(cause, _MISTAKES):
                sys.exit(f"spktrain: {one_line(cause)}")

    def _start(self, config: DictConfig, folder: Path, can_restore: bool) -> None:
        is_first_rank = getattr(rank_zero_only, "rank", 0) == 0
        try:
            if is_first_rank:
                self._claim(folder)
            if can_restore:
                choices = _suit_tables(config).items()
                own = {group: name for group, name in choices if not group.startswith("hydra/")}
                OmegaConf.update(config, CHOICES, own, force_add=True)
            checkpoint = _checkpoint(folder, config.run.ckpt_path)
            if checkpoint is not None:
                _resume(config, folder, checkpoint, can_restore, is_first_rank)
            elif is_first_rank:
                _forget_attempts(folder)
            # SchNetPack makes this only if it is missing, which several ranks find at once.
            Path(folder, config.run.data_dir).mkdir(parents=True, exist_ok=True)
        except Exception as error:
            self._release()
            sys.exit(f"spktrain: {folder}: {one_line(error)}")

    def _claim(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        lock = InterProcessLock(folder.absolute() / ".lock")
        if not lock.acquire(blocking=False):
            raise ValueError(f"another process is running in it; wait for that, or {_NEW_RUN}")
        self._lock = lock

    def _release(self) -> None:
        if self._lock is not None:
            self._lock.release()
            self._lock = None


def _suit_tables(config: DictConfig) -> Any:
    """Put the experiment for tables of SMILES into `config`, if it has one and the data are such.

    Returns the groups that were chosen in the end, since Hydra's own record cannot be changed.
    """
    other = config.run.get("experiment_for_tables")
    if other is None or OmegaConf.is_missing(config.data, "datapath"):
        return config.hydra.runtime.choices
    given = config.data.datapath
    if not all(is_table(Path(each)) for each in ([given] if isinstance(given, str) else given)):
        return config.hydra.runtime.choices
    typed = [each for each in config.hydra.overrides.task if not each.startswith("experiment=")]
    own = compose("train", [f"experiment={other}", *typed], return_hydra_config=True)
    own.run.id = config.run.id
    _replace(config, plain(own))
    return own.hydra.runtime.choices


def _replace(config: DictConfig, contents: dict[str, Any]) -> None:
    """Replace all but Hydra's own settings."""
    with open_dict(config):
        for key in plain(config):
            del config[key]
        for key, value in contents.items():
            config[key] = value


def _forget_attempts(folder: Path) -> None:
    """Remove what attempts that trained nothing have left. A split that was copied in stays."""
    if (folder / CONFIG).exists():
        _stored(folder / CONFIG)  # This stops at a file of that name which no run has written.
    if (folder / CONFIG).exists() and (folder / SPLIT).exists():
        with np.load(folder / SPLIT) as split:
            is_drawn_here = "run" in split and split["run"] == folder.name
        if is_drawn_here:
            (folder / SPLIT).unlink()
    for name in (CONFIG, _PENDING):
        (folder / name).unlink(missing_ok=True)


def _checkpoint(folder: Path, given: str | None) -> str | None:
    """Return the checkpoint to resume from, or None for a folder in which nothing was trained."""
    checkpoints = sorted(folder.glob("checkpoints/*.ckpt"))
    if (
        not checkpoints
        and not (folder / FILE_NAME).exists()
        and not (folder / "best_model").exists()
    ):
        return None
    if not (folder / CONFIG).exists():
        raise ValueError(f"it holds a trained model, but no {CONFIG} to resume it by; {_NEW_RUN}")
    if given is not None and given != _stored(folder / CONFIG)["run"].get("ckpt_path"):
        places = {(start / given).resolve() for start in (folder, Path.cwd())}
        if not places & {each.resolve() for each in checkpoints}:
            raise ValueError(
                f"it holds a model that resuming from {given} would replace; {_NEW_RUN}"
            )
        return given
    if (folder / "checkpoints/last.ckpt").exists():
        return "checkpoints/last.ckpt"
    if checkpoints and not (folder / METRICS).exists():  # It was killed between the two files.
        return f"checkpoints/{checkpoints[-1].name}"
    raise ValueError(
        f"it holds a trained model, but no checkpoints/last.ckpt to resume it from; {_NEW_RUN}"
    )


def _resume(
    config: DictConfig, folder: Path, checkpoint: str, can_restore: bool, is_first_rank: bool
) -> None:
    """Note the resumed run's config as pending, and with `can_restore` put it into `config`."""
    stored, fresh = _stored(folder / CONFIG), plain(config)
    try:
        own = resumed(stored, fresh, config.hydra.overrides.task) if can_restore else fresh
    except ValueError as error:
        raise ValueError(f"{error}; repeat its first command, or {_NEW_RUN}") from None
    # The record keeps where the run first started from, by which a repeated command is known.
    own["run"]["ckpt_path"] = stored["run"].get("ckpt_path")
    if is_first_rank:
        with atomic_write(folder / _PENDING) as draft:
            OmegaConf.save(OmegaConf.create(own), draft)
        kept = [key for key, (old, _) in differences(own, fresh).items() if old is not None]
        if kept:
            print(f"From the run's own {CONFIG}, in place of today's defaults: {', '.join(kept)}")
    if can_restore:
        own["run"]["ckpt_path"] = checkpoint
        _replace(config, own)


def _stored(path: Path) -> dict[str, Any]:
    """Read the config that a run has written, and refuse any other file."""
    try:
        config: Any = OmegaConf.load(path)
        if "run" in config and "model" in config:
            return plain(config)
    except Exception as error:  # YAML has exceptions of its own
        raise ValueError(f"its {path.name} is damaged; restore it, or {_NEW_RUN}") from error
    raise ValueError(f"its {path.name} is not that of a run; {_NEW_RUN}")


def pending_changes() -> dict[str, tuple[Any, Any]]:
    """Return how the run in the current folder differs from the one that it resumes."""
    if not Path(_PENDING).exists():
        return {}
    return differences(_stored(Path(CONFIG)), _stored(Path(_PENDING)))


def settle_config(has_trained: bool) -> None:
    """Make the resumed run's config the folder's, or drop it if the run had nothing to train."""
    if Path(_PENDING).exists():
        if has_trained:
            Path(_PENDING).replace(CONFIG)
        else:
            Path(_PENDING).unlink()
