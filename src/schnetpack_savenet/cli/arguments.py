"""Several subcommands take these arguments."""

import dataclasses
import gc
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from ..io.options import Options

if TYPE_CHECKING:
    from ..inference.loading import Model

MODEL = "a run's folder, a model file, or a ready model: qm9 or ethanol"
FORMATS = "extxyz, traj, db, npz, SDF, a DeePMD folder, or the output of a quantum code"
ALL_OPTIONS = frozenset(field.name for field in dataclasses.fields(Options))


def add_model(parser: ArgumentParser) -> None:
    """Add the model, and the classes of the user's that it may be built from."""
    parser.add_argument("model", metavar="MODEL", help=MODEL)
    text = "a class of your own that the model has, such as my_heads.GapHead; may be repeated"
    parser.add_argument("--trusted", action="append", default=[], metavar="CLASS", help=text)


def trusted_of(arguments: Namespace) -> list[type]:
    """Import the classes that the user has named."""
    try:
        return [resolve_name(name) for name in arguments.trusted]
    except (ImportError, AttributeError) as error:
        raise ValueError(f"--trusted names a class that is not on PYTHONPATH: {error}") from error


def add_model_and_files(parser: ArgumentParser) -> None:
    """Add the model, the files that it is applied to, and how it is to run."""
    add_model(parser)
    text = f"{FORMATS}; or CSV with SMILES, for a CCN"
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=text)
    text = "more models, for their mean and spread"
    parser.add_argument("--ensemble", nargs="+", default=[], metavar="MODEL", help=text)
    parser.add_argument("--device", help="default: a CUDA GPU if there is one, else cpu")
    parser.add_argument("--dtype", choices=["float32", "float64"], help="default: that of training")
    text = "answer even for a formula, size, charge, spin or cell that the model rules out"
    parser.add_argument("--extrapolate", action="store_true", help=text)


def model_of(arguments: Namespace) -> "Model":
    """Load the model that the arguments of `add_model_and_files` describe."""
    with importing():
        from ..inference.loading import load_model

    paths = [arguments.model, *arguments.ensemble]
    trusted = trusted_of(arguments)
    return load_model(paths, arguments.device, arguments.dtype, trusted, arguments.extrapolate)


def add_options(parser: ArgumentParser, names: Collection[str]) -> None:
    """Add the fields of `Options` that have these names."""
    for option in dataclasses.fields(Options):
        if option.name in names:
            parser.add_argument(f"--{option.name.replace('_', '-')}", **option.metadata)


def options_of(arguments: Namespace) -> Options:
    """Return the options that say how files are read."""
    return Options(**{name: getattr(arguments, name, None) for name in ALL_OPTIONS})


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector off SchNetPack's many objects, which are costly to search."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
