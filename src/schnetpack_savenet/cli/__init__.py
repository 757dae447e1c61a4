"""This is the `savenet` command. Each subcommand has a file, which imports torch only to run."""

import argparse
import sys
import warnings
from collections.abc import Sequence

from ..errors import one_line
from . import evaluate, import_, info, lammps, learn, predict, select

_COMMANDS = {
    "import": import_,
    "predict": predict,
    "evaluate": evaluate,
    "info": info,
    "learn": learn,
    "select": select,
    "lammps": lammps,
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run a subcommand. A user's mistake ends it with one line and a non-zero status."""
    parser = argparse.ArgumentParser(prog="savenet", description="Tools around spktrain.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        command.add_arguments(
            subparsers.add_parser(name, help=command.HELP, description=command.HELP)
        )
    arguments = parser.parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*torch.jit.script")  # SchNetPack's import gives it.
            _COMMANDS[arguments.command].run(arguments)
    except (OSError, ValueError) as error:
        sys.exit(f"savenet {arguments.command}: {one_line(error)}")
