"""After testing, `spktrain` loads the best checkpoint as a `FinishedTask`, and saves that."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from schnetpack.model import NeuralNetworkPotential
from schnetpack.task import AtomisticTask

from ..inference import model_file
from ..inference.model_file import ModelFile, ModelFileError


def write_model_files(file: ModelFile, path: str | os.PathLike[str]) -> None:
    """Write `best_model` at `path`, and `model.safetensors` beside it."""
    file.write(Path(path).with_name(model_file.FILE_NAME))
    file.write_pickle(path)


class FinishedTask:
    """This holds a trained model. Pickled as `best_model.task`, it opens as SchNetPack's task."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file

    @cached_property
    def model(self) -> NeuralNetworkPotential:
        """The model is built only on demand, since it may have classes that need to be trusted."""
        return self._file.build()

    def __reduce__(self) -> tuple[Any, ...]:
        # SchNetPack's task needs outputs and an optimiser, though this one will never train.
        return AtomisticTask, (self._file.as_pickled_model(), [], torch.optim.Adam, {"lr": 0.0})

    def save_model(self, path: str, do_postprocessing: bool | None = None) -> None:
        """Write the model's files, unless the run has left them there with its test errors."""
        with suppress(OSError, ModelFileError):
            paths = path, Path(path).with_name(model_file.FILE_NAME)
            if all(model_file.read(each).has_weights_of(self._file) for each in paths):
                return
        write_model_files(self._file, path)
