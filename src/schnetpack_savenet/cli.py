"""The `savenet` command. Heavy imports wait until a subcommand runs."""

import argparse
import dataclasses
import gc
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import one_line
from .io.options import Options

type Run = Callable[[argparse.Namespace], None]

_MODEL = "a run's folder, a model file, or a ready model: qm9 or ethanol"
_FORMATS = "extxyz, traj, db, npz, SDF, a DeePMD folder, or the output of a quantum code"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="savenet", description="Tools around spktrain.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, run: Run, text: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=text, description=text)
        own.set_defaults(run=run)
        return own

    own = command("import", _import, "write structures and labels to a SchNetPack database")
    own.add_argument("files", nargs="+", type=Path, metavar="FILE", help=_FORMATS)
    own.add_argument(
        "-o", "--output", type=Path, required=True, help="the new .db file, in eV and Å"
    )
    _add_options(own)

    own = command("predict", _predict, "predict the structures of some files, in ASE's units")
    _add_model_and_files(own)
    own.add_argument(
        "-o", "--output", type=Path, required=True, help="a .xyz, .csv, .db or .h5 file"
    )
    own.add_argument("--overwrite", action="store_true", help="replace it, unless it is an input")
    own.add_argument("--properties", nargs="+", metavar="NAME", help="default: those of training")
    _add_options(own, ("charge_key", "spin_key", "length_unit", "types", "cell"))

    own = command("evaluate", _evaluate, "compare a model with the labels of some files")
    _add_model_and_files(own)
    text = "the folder for errors.json and errors.png; default: evaluation"
    own.add_argument("-o", "--output", type=Path, default=Path("evaluation"), help=text)
    _add_options(own, {each.name for each in dataclasses.fields(Options)} - {"checks", "split_key"})

    own = command("info", _info, "say what a model predicts, and how well")
    own.add_argument("model", metavar="MODEL", help=_MODEL)
    return parser


def _add_model_and_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    text = f"{_FORMATS}; or CSV with SMILES, for a CCN"
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=text)
    text = "more models, for their mean and spread"
    parser.add_argument("--ensemble", nargs="+", default=[], metavar="MODEL", help=text)
    parser.add_argument("--device", help="default: a CUDA GPU if there is one, else cpu")
    parser.add_argument("--dtype", choices=["float32", "float64"], help="default: that of training")
    text = "answer even for a formula, size, charge, spin or cell that the model rules out"
    parser.add_argument("--extrapolate", action="store_true", help=text)


def _add_options(parser: argparse.ArgumentParser, only: Collection[str] = ()) -> None:
    for option in dataclasses.fields(Options):
        if option.name in only or not only:
            parser.add_argument(f"--{option.name.replace('_', '-')}", **option.metadata)


def _options(arguments: argparse.Namespace) -> Options:
    return Options(
        **{f.name: getattr(arguments, f.name, None) for f in dataclasses.fields(Options)}
    )


@contextmanager
def _lasting() -> Iterator[None]:
    """For importing SchNetPack, whose objects are costly to search for garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _model(arguments: argparse.Namespace) -> Any:
    from .inference.loading import load_model

    paths = [arguments.model, *arguments.ensemble]
    return load_model(paths, arguments.device, arguments.dtype, extrapolate=arguments.extrapolate)


def _import(arguments: argparse.Namespace) -> None:
    from .io.importer import Import

    output: Path = arguments.output
    if output.suffix != ".db":
        raise ValueError(f"SchNetPack needs the name of a database to end in .db, unlike {output}")
    if output.exists():
        raise FileExistsError(f"{output} exists already; remove it, or choose another name")
    job = Import(_options(arguments))
    job.write(output, arguments.files)
    print(f"{job}\nWrote {output}")


def _predict(arguments: argparse.Namespace) -> None:
    with _lasting():
        from .commands.predict import check_output, predict

    files, output = arguments.files, arguments.output
    check_output(output, files, arguments.overwrite)
    predict(_model(arguments), files, _options(arguments), output, arguments.properties)


def _evaluate(arguments: argparse.Namespace) -> None:
    with _lasting():
        from .commands.predict import evaluate

    evaluate(_model(arguments), arguments.files, _options(arguments), arguments.output)


def _info(arguments: argparse.Namespace) -> None:
    with _lasting():
        from .commands.info import describe
        from .inference.loading import load_model
        from .inference.model_file import card_of

    print(describe(load_model(arguments.model, "cpu")))
    if card := card_of(arguments.model):
        print(f"\n{card}", end="")


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*torch.jit.script")  # from importing SchNetPack
            arguments.run(arguments)
    except (OSError, ValueError) as error:
        sys.exit(f"savenet {arguments.command}: {one_line(error)}")
