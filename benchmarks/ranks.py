"""Time `savenet lammps` on one rank and on two, with 10,000 silicon atoms for each.

Two cores may share units and caches. So two separate runs of one rank are timed side by side as
well, and what two ranks lose beside those is the cost of dividing the system.
"""

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ase.build import bulk

from .lib import lammps
from .lib.machine import hardware
from .lib.models import save_default_force_field
from .lib.tables import header, row


def add_arguments(parser):
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=60)


def main(options):
    block = bulk("Si", cubic=True).repeat((11, 11, 10))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        save_default_force_field(path := Path(folder, "model.safetensors"), is_periodic=True)

        def step(n_ranks):
            atoms = block.repeat((1, 1, n_ranks))
            return lammps.seconds_per_step(atoms, lammps.ours(path, atoms), options.steps, n_ranks)

        rounds = [(step(1), max(pool.map(step, [1, 1])), step(2)) for _ in range(options.rounds)]
    alone, apart, together = map(statistics.median, zip(*rounds, strict=True))
    print(hardware(), header("", "ms per step", "efficiency of two ranks"), sep="\n\n")
    print(row("one rank", f"{1e3 * alone:.0f}", f"{alone / together:.0%}"))
    print(row("two separate runs", f"{1e3 * apart:.0f}", f"{apart / together:.0%}"))
    print(row("two ranks", f"{1e3 * together:.0f}", ""))
