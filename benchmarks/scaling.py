"""SaVeNet-B's energy, forces and stress through ASE, for silicon crystals of growing size."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

from race import hardware
from schnetpack_models import calculator
from systems import silicon


def gigabytes():
    """The most that this process has held so far, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def seconds(atoms, n_steps):
    """The median step. The first, which also finds the neighbours, does not count."""
    times = []
    for step in range(1 + n_steps):
        atoms.rattle(0.003, seed=step)
        start = time.perf_counter()
        atoms.get_forces()
        times.append(time.perf_counter() - start)
    return sorted(times[1:])[n_steps // 2]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repeats", type=int, nargs="*", default=[5, 8, 12, 19], help="of 8 atoms")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        calc = calculator("savenet", Path(folder, "model"))
    calc.get_forces(silicon(1))
    idle = gigabytes()
    print(f"{hardware()}\n\n| atoms | µs per atom | kB per atom | GB in all |\n{'| --- ' * 4}|")
    for repeats in sorted(options.repeats):
        atoms = silicon(repeats)
        atoms.calc, n = calc, len(atoms)
        each, peak = seconds(atoms, max(3, 10_000 // n)) / n, gigabytes()
        print(f"| {n:,} | {1e6 * each:.0f} | {1e6 * (peak - idle) / n:.0f} | {peak:.1f} |")
