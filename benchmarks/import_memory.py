"""Measure the peak memory and the speed of `savenet import` on frames of water."""

import gzip
import os
import tempfile
import time
from pathlib import Path

from .lib.processes import require_success, start

FRAME = """3
Properties=species:S:1:pos:R:3:forces:R:3 energy={} pbc="F F F"
O 0.0 0.0 0.12 0.0 0.0 -0.4
H 0.0 0.76 -0.48 0.0 -0.2 0.2
H 0.0 -0.76 -0.48 0.0 0.2 0.2
"""


def add_arguments(parser):
    parser.add_argument("counts", type=int, nargs="*", default=[10_000, 1_000_000])


def main(options):
    for count in options.counts:
        with tempfile.TemporaryDirectory() as folder:
            with gzip.open(Path(folder, "frames.xyz.gz"), "wt") as file:
                file.writelines(FRAME.format(-2080 + 1e-6 * n) for n in range(count))
            began = time.perf_counter()
            process = start(folder, "savenet", "import", "frames.xyz.gz", "-o", "frames.db")
            _, status, usage = os.wait4(process.pid, 0)
            rate = count / (time.perf_counter() - began)
            require_success(folder, status)
        peak = usage.ru_maxrss / 1024  # Linux counts in KiB.
        print(f"{count:,} frames: {rate:,.0f} per second, peak memory {peak:.0f} MiB")
