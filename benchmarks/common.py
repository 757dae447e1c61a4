"""Configs and data as `spktrain` builds them."""

import warnings
from pathlib import Path

import hydra
import torch

warnings.filterwarnings("ignore", ".*torch.jit.script")


def configure(*overrides):
    with hydra.initialize_config_module("schnetpack.configs", version_base="1.2"):
        return hydra.compose("train", [f"run.work_dir='{Path.cwd()}'", *overrides])


def load_data(config, split_file=None, first=()):
    from schnetpack_savenet import CachedDataModule

    torch.manual_seed(0)
    source = hydra.utils.instantiate(config.data, split_file=split_file)
    data = CachedDataModule(source, Path(config.run.data_dir, "cache"), first=first)
    data.prepare_data()
    data.setup()
    return data
