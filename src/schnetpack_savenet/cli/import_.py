"""`savenet import` writes a database."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import ALL_OPTIONS, FORMATS, add_options, options_of

HELP = "write structures and labels to a SchNetPack database"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=FORMATS)
    text = "the new .db file, in eV and Å"
    parser.add_argument("-o", "--output", type=Path, required=True, help=text)
    add_options(parser, ALL_OPTIONS)


def run(arguments: Namespace) -> None:
    from ..io.importer import Import

    output: Path = arguments.output
    if output.suffix != ".db":
        raise ValueError(f"SchNetPack needs the name of a database to end in .db, unlike {output}")
    if output.exists():
        raise FileExistsError(f"{output} exists already; remove it, or choose another name")
    job = Import(options_of(arguments))
    job.write(output, arguments.files)
    print(f"{job}\nWrote {output}")
