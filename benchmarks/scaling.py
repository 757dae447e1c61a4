"""Time SaVeNet-B's energy, forces and stress for silicon crystals of growing size."""

import resource
import statistics

from .lib.machine import hardware, seconds_of
from .lib.models import calculator
from .lib.structures import silicon
from .lib.tables import header, row


def gigabytes():
    """Return the most that this process has held so far, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def median_step(atoms, n_steps):
    """Return the seconds for a step. The first, which also finds the neighbours, does not count."""
    times = []
    for step in range(1 + n_steps):
        atoms.rattle(0.003, seed=step)
        times.append(seconds_of(atoms.get_forces))
    return statistics.median_high(times[1:])


def add_arguments(parser):
    about = "how often the cell of 8 atoms is repeated along each axis"
    parser.add_argument("repeats", type=int, nargs="*", default=[5, 8, 12, 19], help=about)


def main(options):
    calc = calculator("savenet")
    calc.get_forces(silicon(1))
    idle = gigabytes()
    print(hardware(), header("atoms", "µs per atom", "kB per atom", "GB in all"), sep="\n\n")
    for repeats in sorted(options.repeats):
        atoms = silicon(repeats)
        atoms.calc, n = calc, len(atoms)
        seconds = median_step(atoms, max(3, 10_000 // n))
        peak = gigabytes()
        per_atom = f"{1e6 * seconds / n:.0f}", f"{1e6 * (peak - idle) / n:.0f}"
        print(row(f"{n:,}", *per_atom, f"{peak:.1f}"))
