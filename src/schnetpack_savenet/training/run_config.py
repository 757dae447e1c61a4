"""A resumed run takes its config from its own folder, apart from what the user types anew."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

CHOICES = "run.choices"  # the config groups that the run was composed of

LENGTHS = ("trainer.max_epochs", "trainer.max_steps", "trainer.max_time")
# These say where the run is and how it was started this time.
_OF_THE_LAUNCH = ("run.id", "run.path", "run.work_dir", "run.ckpt_path")
# These cannot take effect on a run that has begun. Nor can another model or database, which the
# checkpoint and the split refuse by themselves.
_FIXED = ("seed", "task.pretrained", "task.teacher", "task.optimizer_cls", "task.scheduler_cls")
# These groups set keys all over the config. Where the choices are not recorded, the keys tell.
_GLOBAL_GROUPS = {
    "experiment": ("run.experiment", "data._target_"),
    "recipe": ("task.scheduler_cls",),
}
# These do not shape the trained model.
_INCIDENTAL = (
    "run",
    "logger",
    "print_config",
    "task.plots",
    "task.trusted",
    "callbacks.lr_monitor",
    "data.num_workers",
    "data.num_val_workers",
    "data.num_test_workers",
    "data.data_workdir",
    "data.datapath",
    "data.test_datapath",
    "data.root",
    "data.import_dir",
    "data.launch_dir",
    "trainer.enable_progress_bar",
    "trainer.enable_model_summary",
    "trainer.profiler",
    "trainer.accelerator",
    "trainer.cache_dir",
    "trainer.log_every_n_steps",
    "model.representation.backend",
)
_ABSENT = object()


def resumed(
    stored: dict[str, Any], fresh: dict[str, Any], overrides: Sequence[str]
) -> dict[str, Any]:
    """Return the `stored` config, with the keys that `overrides` name taken from the `fresh` one.

    Interpolations stay as they are, so that a new `globals.lr` reaches the optimiser.
    """
    config = copy.deepcopy(stored)
    before, now = _get(stored, CHOICES), _get(fresh, CHOICES)
    keys = list(_OF_THE_LAUNCH)
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        key = override.key_or_group
        if key.split("/")[0].split(".")[0] == "hydra":
            continue
        if key in _GLOBAL_GROUPS:
            if before:
                is_same = before.get(key) == now.get(key)
            else:
                marks = _GLOBAL_GROUPS[key]
                is_same = all(_get(stored, mark) == _get(fresh, mark) for mark in marks)
            if not is_same:
                raise ValueError(f"it was begun with another {key} than {now.get(key)}")
        elif key in now:  # a group, whose files may have changed since without the user's knowing
            if not before or before.get(key) != now[key]:
                keys.append(key.replace("/", "."))
        elif key in LENGTHS:  # The nearest limit ends a run, so an old one must not stay in force.
            keys += LENGTHS
        else:
            keys.append(key.replace("/", "."))
    for key in keys:
        _copy(fresh, config, key)
    retyped = {group: name for group, name in now.items() if group.replace("/", ".") in keys}
    _put(config, CHOICES, (before or now) | retyped)

    for key in _FIXED:
        # A config without choices may be that of a failed first attempt, and prove nothing.
        if before and _get(stored, key) != _get(config, key):
            raise ValueError(
                f"it was begun with {key}={_get(stored, key)}, and cannot go on with "
                f"{_get(config, key)}"
            )
    return config


def differences(before: dict[str, Any], after: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the keys that shape the model and have changed, each with its two values."""
    old, new = dict(leaves(before)), dict(leaves(after))
    return {
        key: (old.get(key), new.get(key))
        for key in old | new
        if old.get(key) != new.get(key) and not _is_under(key, _INCIDENTAL)
    }


def plain(config: DictConfig) -> dict[str, Any]:
    """Return the config as dictionaries, unresolved, and without Hydra's own settings."""
    container: Any = OmegaConf.to_container(config, resolve=False)
    return {key: value for key, value in container.items() if key != "hydra"}


def _is_under(key: str, parents: Iterable[str]) -> bool:
    return any(key == parent or key.startswith(f"{parent}.") for parent in parents)


def leaves(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each plain value of a nested config, with its dotted key."""
    if isinstance(config, list) and any(isinstance(item, dict) for item in config):
        config = dict(enumerate(config))
    if not isinstance(config, dict):
        yield prefix[:-1], config
        return
    for key, value in config.items():
        yield from leaves(value, f"{prefix}{key}.")


def _get(config: Any, key: str, default: Any = None) -> Any:
    for part in key.split("."):
        if isinstance(config, list) and part.isdecimal() and int(part) < len(config):
            config = config[int(part)]
        elif isinstance(config, dict) and part in config:
            config = config[part]
        else:
            return default
    return config


def _put(config: Any, key: str, value: Any) -> None:
    """Set a key, or with `_ABSENT` remove it."""
    *parents, last = key.split(".")
    for part in parents:
        config = config[int(part)] if isinstance(config, list) else config.setdefault(part, {})
    if isinstance(config, list):
        config[int(last)] = value
    elif value is _ABSENT:
        config.pop(last, None)
    else:
        config[last] = value


def _copy(source: dict[str, Any], target: dict[str, Any], key: str) -> None:
    """Copy a dotted key, or the whole section above it where `target` lacks that section."""
    parent = key.rpartition(".")[0]
    if parent and not isinstance(_get(target, parent), dict | list):
        _copy(source, target, parent)
    else:
        _put(target, key, _get(source, key, _ABSENT))
