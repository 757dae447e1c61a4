"""`load_model` turns a path, a name or a list of them into something that predicts."""

import os
from collections.abc import Collection, Sequence

import torch

from . import model_file
from .context import prediction_context
from .domain import Card, Domain
from .ensemble import Ensemble
from .predictor import Predictor

type Source = str | os.PathLike[str]
type Model = Predictor | Ensemble


def load_model(
    path: Source | Sequence[Source],
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    trusted: Collection[type] = (),
    extrapolate: bool = False,
) -> Model:
    """Open a trained model as a `Predictor`, or several as an `Ensemble`. No code in a file is run.

    Args:
        path: a run folder, its `model.safetensors`, a `.ckpt` file, `best_model`, or the name of a
            ready model; or a list of those.
        device: by default a CUDA GPU if there is one, else the CPU.
        dtype: "float32" or "float64"; by default the precision of training.
        trusted: classes of your own that the model is built from.
        extrapolate: answer for a charge or spin that training did not have, and for a formula,
            size or cell that a ready model's card rules out.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    members = [_load_one(each, device, dtype, trusted, extrapolate) for each in paths]
    return members[0] if len(members) == 1 else Ensemble(members, list(map(str, paths)))


def _load_one(
    path: Source,
    device: str | torch.device | None,
    dtype: str | torch.dtype | None,
    trusted: Collection[type],
    extrapolate: bool,
) -> Predictor:
    file = model_file.locate(path)
    is_ready = file.resolve().parent == model_file.READY.resolve()
    card = Card.read(file.with_suffix(".toml")) if is_ready else None
    with prediction_context():
        description, model = model_file.load(file, trusted)
        return Predictor(description, model, device, dtype, Domain(description, card, extrapolate))
