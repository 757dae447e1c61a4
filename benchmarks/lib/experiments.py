"""These functions build configs, models and data as `spktrain` does."""

import contextlib
import warnings
from pathlib import Path

import hydra
import torch

from schnetpack_savenet import CachedDataModule
from schnetpack_savenet.inference.structures import cast_batch
from schnetpack_savenet.protocols import needs_of

warnings.filterwarnings("ignore", ".*torch.jit.script")


def configure(*overrides):
    """Return the config that `spktrain` would have with these arguments, in this folder."""
    with hydra.initialize_config_module("schnetpack.configs", version_base="1.2"):
        return hydra.compose("train", [f"run.work_dir='{Path.cwd()}'", *overrides])


def load_data(config, split_file=None, first=()):
    """Return the config's data, served from the cache. The transforms `first` precede its own."""
    torch.manual_seed(0)
    source = hydra.utils.instantiate(config.data, split_file=split_file)
    data = CachedDataModule(source, Path(config.run.data_dir, "cache"), first=first)
    data.prepare_data()
    data.setup()
    return data


def model_and_data(config, split_file=None):
    """Return an untrained model, and data with all that its representation wants cached."""
    model = hydra.utils.instantiate(config.model)
    return model, load_data(config, split_file, needs_of(model.representation).transforms)


def forward(model, batch):
    """Return the model's outputs for a float64 batch, cast to float32 as in training."""
    return model(cast_batch(batch, torch.float32))


def train_in(folder, config):
    """Do in this process what `spktrain` does, with `folder` as the run's."""
    import schnetpack.cli  # Contestants should not pay for this import.

    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(folder):
        schnetpack.cli.train(config)
