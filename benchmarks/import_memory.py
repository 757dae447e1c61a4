"""Peak memory and speed of `savenet import` on 10,000 and on 1,000,000 frames of water."""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FRAME = """3
Properties=species:S:1:pos:R:3:forces:R:3 energy={} pbc="F F F"
O 0.0 0.0 0.12 0.0 0.0 -0.4
H 0.0 0.76 -0.48 0.0 -0.2 0.2
H 0.0 -0.76 -0.48 0.0 0.2 0.2
"""

for count in (10_000, 1_000_000):
    with tempfile.TemporaryDirectory() as folder:
        with gzip.open(Path(folder, "frames.xyz.gz"), "wt") as file:
            file.writelines(FRAME.format(-2080 + 1e-6 * n) for n in range(count))
        command = [
            Path(sys.executable).with_name("savenet"),
            "import",
            "frames.xyz.gz",
            "-o",
            "a.db",
        ]
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("the import failed")
        rate, peak = count / (time.perf_counter() - start), usage.ru_maxrss / 1024  # Linux: KiB
        print(f"{count:,} frames: {rate:,.0f} per second, peak memory {peak:.0f} MiB")
