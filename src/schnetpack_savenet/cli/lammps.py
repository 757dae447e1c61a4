"""`savenet lammps` runs a LAMMPS script that may have `pair_style savenet`."""

from argparse import ArgumentParser, Namespace

from .arguments import importing

HELP = "run a LAMMPS script with pair_style savenet; it takes the flags of lmp, such as -in FILE"


def add_arguments(parser: ArgumentParser) -> None:
    # With this, argparse takes none of lmp's flags for its own.
    parser.prefix_chars = "+"
    parser.add_argument("flags", nargs="*", metavar="FLAG")


def run(arguments: Namespace) -> None:
    with importing():
        from ..interfaces.lammps import command

    command.run(arguments.flags)
