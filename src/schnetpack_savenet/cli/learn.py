"""`savenet learn` makes a force field from a few structures and a calculator."""

import sys
from argparse import ArgumentParser, Namespace
from concurrent.futures import Executor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from .arguments import MODEL, importing

HELP = "learn a force field from a few structures: simulate, select, label, train, and repeat"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("starts", nargs="+", type=Path, metavar="FILE", help="the structures to start from")
    text = "module:callable, which returns an ASE calculator; or xtb"
    add("--calculator", required=True, metavar="NAME", help=text)
    add("--temperature", required=True, type=float, metavar="K")
    add("--pressure", type=float, metavar="GPA", help="default: cells stay as they are")
    add("--max-labels", type=int, default=300, metavar="N", help="default: 300")
    text = "end when the force RMSE on fresh labels is under this, in meV/Å; default: 20"
    add("--tolerance", type=float, default=20.0, help=text)
    text = "labels that you have already, by the same method"
    add("--labels", nargs="+", type=Path, default=[], metavar="FILE", help=text)
    add("--model", help=f"one to start from: {MODEL}")
    text = "module:callable, which returns an executor of concurrent.futures for the labels"
    add("--executor", metavar="NAME", help=text)
    text = "an override for each round's spktrain; may be repeated"
    add("--set", action="append", default=[], metavar="KEY=VALUE", dest="settings", help=text)
    add("--seed", type=int, default=0)
    text = "the job's folder, which serves as a model; default: learned"
    add("-o", "--output", type=Path, default=Path("learned"), help=text)


def run(arguments: Namespace) -> None:
    with importing():
        from ..learning.loop import learn
        from ..sampling.calculators import users_function

    options = {name: value for name, value in vars(arguments).items() if name != "command"}
    if name := options.pop("executor"):
        sys.path.insert(0, str(Path.cwd()))  # Workers that it spawns find the user's modules too.
        executor = users_function(name, ".")()
        if not hasattr(executor, "submit"):
            raise ValueError(f"{name} returns {type(executor).__name__}, expected an executor")
    else:
        executor = None
    with executor if isinstance(executor, Executor) else nullcontext():
        learn(**options, executor=executor, say=partial(print, flush=True))
