"""On disk, a trained model is a JSON description and the weights. Reading it runs no code.

`model.safetensors`, checkpoints and `best_model` are three containers for the same two things.
"""

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import hydra
import safetensors
import safetensors.torch
import torch
from schnetpack.model import NeuralNetworkPotential
from torch import Tensor, nn

from ..files import atomic_write
from ..migrations import upgrade_weights
from . import architecture

FORMAT_VERSION = 3
FILE_NAME = "model.safetensors"
READY = Path(__file__).parents[1] / "models"
KEY = "schnetpack_savenet"  # of the description in safetensors, and of the pair in a checkpoint

type Weights = dict[str, Tensor]


class ModelFileError(ValueError):
    """The file is not a model, is damaged, or needs a newer version of this package."""


@dataclass(frozen=True)
class Description:
    """This says how a model is built, and what it was trained on."""

    architecture: dict[str, Any]  # the `model` section of the config
    cutoff: float  # of the neighbour list, in `distance_unit`
    distance_unit: str
    units: dict[str, str | None]  # of each output that was trained
    elements: list[int]  # atomic numbers in the training set
    conditions: dict[str, list[float]]  # its total charges and spin multiplicities
    equilibrium_only: bool
    record: dict[str, Any] = field(default_factory=dict)  # its data and test errors; from version 2
    # Which energies the data fix; from version 3, and None where that is not known. "formulas" are
    # those of which a structure must be made up, or None for any. "isolated_atoms" are symbols.
    zero_of_energy: dict[str, Any] | None = None


@dataclass(frozen=True)
class ModelFile:
    """This holds the contents of a model file: the description and the weights."""

    description: Description
    weights: Weights

    @classmethod
    def of(cls, description: Description, model: nn.Module) -> "ModelFile":
        """Return the contents for `model`, with a copy of its weights on the CPU."""
        weights = {
            name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, tensor in model.state_dict().items()
        }
        return cls(description, weights)

    def encode(self) -> tuple[str, Weights]:
        """Return the description as JSON, with a format version and a checksum, and the weights."""
        fields = asdict(self.description)
        header = {"format_version": FORMAT_VERSION, "checksum": _checksum(fields, self.weights)}
        return json.dumps(header | fields), self.weights

    @classmethod
    def decode(cls, text: str, weights: Weights) -> "ModelFile":
        """Undo `encode`. Refuse damaged contents and newer formats, and upgrade older ones."""
        fields = json.loads(text)
        version = fields.pop("format_version")
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"it has format version {version!r}, and this schnetpack-savenet reads up to "
                f"{FORMAT_VERSION}; upgrade the package to open newer files"
            )
        if fields.pop("checksum") != _checksum(fields, weights):
            raise ValueError("it is damaged: its contents do not match their checksum")
        return cls(Description(**fields), upgrade_weights(weights))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the model in the safetensors format."""
        text, weights = self.encode()
        with atomic_write(path) as draft:
            draft.write_bytes(safetensors.torch.save(weights, {KEY: text}))

    def write_pickle(self, path: str | os.PathLike[str]) -> None:
        """Write `best_model`, which SchNetPack's own tools unpickle into a model."""
        save_archive(self.as_pickled_model(), path)

    def as_pickled_model(self) -> object:
        """Return an object that is pickled as plain data, and unpickled as the model."""
        return _Rebuild(self)

    def has_weights_of(self, other: "ModelFile") -> bool:
        return _checksum({}, self.weights) == _checksum({}, other.weights)

    def build(self, trusted: Collection[type] = ()) -> NeuralNetworkPotential:
        """Return the trained model. `trusted` are classes of your own that it is built from."""
        return self.fill(architecture.build(self.description.architecture, trusted))

    def fill(self, model: nn.Module) -> NeuralNetworkPotential:
        """Give `model` these weights, and put it in evaluation mode."""
        # Offsets take their shape and dtype from the training data.
        for name, _ in list(model.named_buffers()):
            if name in self.weights:
                owner, _dot, attribute = name.rpartition(".")
                setattr(model.get_submodule(owner), attribute, self.weights[name])
        model.load_state_dict(self.weights, assign=True)
        return model.eval()


def save_archive(contents: object, path: str | os.PathLike[str]) -> None:
    """Write what `torch.save` would, atomically. Torch's own writer does not say why it fails."""
    buffer = io.BytesIO()
    torch.save(contents, buffer)
    with atomic_write(path) as draft:
        draft.write_bytes(buffer.getbuffer())


def _checksum(fields: dict[str, Any], weights: Weights) -> str:
    digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode())
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def rebuild_model(text: str, weights: Weights) -> NeuralNetworkPotential:
    """Build the model of `best_model` for an unrestricted unpickler. Use `load_model` instead.

    Such a caller trusts the file already, so the model may hold any class.
    """
    file = ModelFile.decode(text, weights)
    return file.fill(hydra.utils.instantiate(file.description.architecture, _convert_="all"))


rebuild_model.__module__ = "schnetpack_savenet"  # the name that pickles record


@dataclass(frozen=True)
class _Rebuild:
    file: ModelFile

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild_model, self.file.encode()


def _as_checkpoint(text: str, weights: Weights) -> dict[str, Any]:
    """Stand in for `rebuild_model` when we read `best_model`, and build nothing."""
    return {KEY: (text, weights)}


def _is_ready(path: str | os.PathLike[str]) -> bool:
    """Say whether `path` names a ready model. A model of the user's by that name comes first."""
    names = {each.stem for each in READY.glob("*.safetensors")}
    return path in names and not (Path(path).is_file() or Path(path, FILE_NAME).exists())


def card_of(path: str | os.PathLike[str]) -> str | None:
    """Return the model card of the ready model that `path` names, or None if it names none."""
    return (READY / f"{path}.md").read_text("utf-8") if _is_ready(path) else None


def locate(path: str | os.PathLike[str]) -> Path:
    """Return the file that a ready model's name, a run's folder or a path stands for."""
    path = READY / f"{path}.safetensors" if _is_ready(path) else Path(path).expanduser()
    if path.is_dir():
        if not (path / FILE_NAME).exists():
            raise FileNotFoundError(
                f"the folder {path} has no {FILE_NAME}; a run writes it after its first epoch "
                "on your labels"
            )
        path /= FILE_NAME
    return path


def read(path: str | os.PathLike[str]) -> ModelFile:
    """Read a run folder, a model file, a checkpoint, `best_model` or a ready model."""
    path = locate(path)
    with path.open("rb") as stream:
        is_torch_archive = stream.read(4) == b"PK\x03\x04"
    reader = _read_archive if is_torch_archive else _read_safetensors
    try:
        return ModelFile.decode(*reader(path))
    except Exception as error:  # A damaged file can fail in any way, at any depth.
        raise ModelFileError(f"cannot load {path}: {error}") from error


def load(
    path: str | os.PathLike[str],
    trusted: Collection[type] = (),
    how_to_trust: str = "import it and pass trusted=[TheClass], or give --trusted its.Name",
) -> tuple[Description, NeuralNetworkPotential]:
    """Return the description and the trained model from any file that `read` takes.

    Args:
        path: a run folder, a model file, a checkpoint, `best_model` or a ready model's name.
        trusted: classes of your own that the model is built from.
        how_to_trust: the remedy that the message gives for a class that is not trusted.
    """
    path = locate(path)
    file = read(path)
    try:
        return file.description, file.build(trusted)
    except architecture.UntrustedError as error:
        remedy = f"If that class is yours, {how_to_trust}"
        raise ModelFileError(f"cannot load {path}: {error}. {remedy}") from error
    except Exception as error:  # The description may ask anything of a constructor.
        raise ModelFileError(f"cannot load {path}: {error}") from error


def _read_safetensors(path: Path) -> tuple[str, Weights]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(KEY)
            # The weights are copied, since the file may be mapped and later overwritten.
            weights = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is damaged, or not a model file ({error})") from error
    if text is None:
        raise ValueError("it holds tensors, but no description of a model from this package")
    return text, weights


def _read_archive(path: Path) -> tuple[str, Weights]:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is damaged: the archive is cut short")
    rebuild = "schnetpack_savenet.rebuild_model"
    unsafe = set(torch.serialization.get_unsafe_globals_in_checkpoint(path)) - {rebuild}
    if unsafe:
        raise ValueError(
            f"it holds pickled Python objects ({min(unsafe)}), and opening those could run code. "
            "Only files from runs with this package can be loaded"
        )
    with torch.serialization.safe_globals([(_as_checkpoint, rebuild)]):
        contents = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(contents, dict) or KEY not in contents:
        raise ValueError("it is a torch file, but not from a run with this package")
    text, weights = contents[KEY]
    return text, weights
