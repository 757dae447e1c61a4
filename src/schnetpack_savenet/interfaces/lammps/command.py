"""This is `savenet lammps`: the library in the `lammps` wheel runs a script with our pair style."""

import sys
from collections.abc import Sequence

from ...errors import one_line
from .engine import abort, add_to_log
from .pair_style import PairStyle
from .script import Script


def run(flags: Sequence[str]) -> None:
    """Do what `lmp` does with these flags. Any failure ends all ranks with a non-zero status."""
    try:
        # The wheel of LAMMPS finds its MPI library only if mpi4py has loaded that.
        from mpi4py import MPI  # isort: skip
        import lammps
    except ImportError as error:
        raise ValueError(f'{error}; install the extra, as in pip install ".[lammps]"') from error

    comm, flags = MPI.COMM_WORLD, list(flags)
    if {"-p", "-partition"} & set(flags):
        raise ValueError("-partition is not supported; start each replica as a job of its own")
    path = _take_input(flags)
    lmp = None
    try:
        lmp = lammps.lammps(cmdargs=flags, comm=comm)
        if not {"-h", "-help"} & set(flags):
            style = PairStyle(lmp, comm)
            Script(lmp, comm, style.inspect, style.execute).run(path)
    except Exception as error:  # LAMMPS raises its errors as this very class.
        message = f"savenet lammps: {one_line(error)}"
        if isinstance(error, ValueError | OSError):
            if lmp is not None:
                add_to_log(lmp, message)
        elif not str(error).startswith("ERROR"):
            sys.excepthook(type(error), error, error.__traceback__)
        abort(lmp, comm, message)
    lmp.close()


def _take_input(flags: list[str]) -> str | None:
    """Remove `-in FILE` from the flags, and return the file."""
    for place, flag in enumerate(flags[:-1]):
        if flag in ("-i", "-in"):
            flags.pop(place)
            return flags.pop(place)
    return None
