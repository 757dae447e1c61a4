"""The `savenet` command. Heavy imports wait until a subcommand runs."""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from .data.importing.options import Options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="savenet", description="Tools around spktrain.")
    commands = parser.add_subparsers(dest="command", required=True)
    text = "write structures and labels to a SchNetPack database, in eV and Å"
    importing = commands.add_parser("import", help=text, description=text)
    importing.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="extxyz, traj, db, VASP, npz or SDF"
    )
    importing.add_argument("-o", "--output", type=Path, required=True, help="the new .db file")
    for option in dataclasses.fields(Options):
        flag, kind = f"--{option.name.replace('_', '-')}", option.name.split("_")[1]
        importing.add_argument(flag, metavar=kind.upper(), help=option.metadata["help"])
    importing.set_defaults(run=_import)
    return parser


def _import(arguments: argparse.Namespace) -> None:
    from .data.importing.writer import Import

    output: Path = arguments.output
    if output.suffix != ".db":
        raise ValueError(f"SchNetPack needs the name of a database to end in .db, unlike {output}")
    if output.exists():
        raise FileExistsError(f"{output} exists already; remove it, or choose another name")
    job = Import(
        Options(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Options)})
    )
    job.write(output, arguments.files)
    print(f"{job}\nWrote {output}")


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(arguments)
    except (OSError, ValueError) as error:
        sys.exit(f"savenet {arguments.command}: {error}")
