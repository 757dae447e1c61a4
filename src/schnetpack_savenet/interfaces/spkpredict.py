"""`spkpredict trainer=savenet` puts these in place of SchNetPack's data set and trainer."""

from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from schnetpack import properties
from torch.utils.data import Dataset

from ..files import atomic_write
from ..inference.loading import load_model
from ..io.samples import read_structures
from .spkmd import as_tensors


class PredictionInput(Dataset[Any]):
    """This only names the file: the loader that `spkpredict` wraps around it is never iterated."""

    def __init__(self, datapath: str, launch_dir: str, **unused: Any) -> None:
        self.path = Path(launch_dir, Path(datapath).expanduser())


class PredictionRunner:
    """This writes `predictions.pt` as SchNetPack does, each property joined over all structures."""

    def __init__(self, callbacks: list[Any], batch_size: int, **unused: Any) -> None:
        [self.writer] = callbacks
        self.batch_size = batch_size

    def predict(self, model: object, dataloaders: Any, ckpt_path: str | None = None) -> None:
        predictor = load_model(ckpt_path or ".")
        results = []
        sizes: list[int] = []
        names = list(predictor.served.values())
        for frames in batched(read_structures(dataloaders.dataset.path), self.batch_size):
            results += predictor.predict(frames, names)
            sizes += map(len, frames)
        shared = [name for name in names if all(name in result for result in results)]
        tensors = as_tensors(results, shared, predictor.per_atom)
        tensors = {k: v.squeeze(1) if v.shape[1:] == (1,) else v for k, v in tensors.items()}
        if self.writer.write_idx:
            tensors[properties.idx_m] = torch.from_numpy(np.repeat(np.arange(len(sizes)), sizes))
        with atomic_write(Path(self.writer.output_dir, "predictions.pt")) as draft:
            torch.save(tensors, draft)
