"""Run the GPU's tests and benchmarks, in under 8 minutes, into one table.

Each job has a process and a time limit of its own. If `offline` has filled .offline/, nothing has
to be installed: its wheels are unpacked into a temporary folder, and the source is used in place.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from .lib.processes import OFFLINE, ROOT, environment
from .lib.tables import header, row

TOTAL_SECONDS = 465
# The log has these words when a fast path gives way to a slower one.
FALLBACKS = "Going on without it", "runs in plain torch"

# Each has what is measured, its unit, the job in lib/gpu_jobs.py, and its limit in seconds.
JOBS = [
    ("QM9 training, SaVeNet-B, batch 128", "molecules/s", "train savenet", 70),
    ("stock `spktrain`, PaiNN", "molecules/s", "train painn", 60),
    ("MD step, 27 atoms, SaVeNet-B", "ms", "md savenet molecules", 40),
    ("`SpkCalculator`, PaiNN", "ms", "md painn molecules", 30),
    ("MD step, 10,000 atoms, SaVeNet-B", "ms", "md savenet crystal", 40),
    ("`SpkCalculator`, PaiNN", "ms", "md painn crystal", 40),
    ("training SaVeNet-B on QM9's 64 largest molecules", "GB at the peak", "memory", 30),
    ("QM9 training in bf16", "molecules/s", "train bf16", 45),
    ("QM9 training without graphs", "molecules/s", "train eager", 45),
    ("growth of memory in MD", "MB", "soak", 150),
]


class Runner:
    """This starts processes in `folder`, until the time is used up."""

    def __init__(self, folder, device):
        self.folder, self.device, self.deadline = folder, device, time.monotonic() + TOTAL_SECONDS
        archives = sorted(OFFLINE.glob("*"))
        for path in archives:
            with zipfile.ZipFile(path) as archive:
                archive.extractall(folder)
        self.paths = [folder, ROOT / "src"] if archives else []

    def run(self, arguments, limit):
        """Run Python, and return whether it succeeded and what it printed."""
        limit = min(limit, self.deadline - time.monotonic())
        if limit < 5:
            return False, "no time was left"
        with subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=environment(*self.paths, DEADLINE=str(time.time() + limit)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate(timeout=limit)[0]
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)  # with its loader's workers
                output = f"{process.communicate()[0]}\nstopped after {limit:.0f} s"
        if process.returncode:
            print(output[-4000:], flush=True)
        return process.returncode == 0, output

    def measure(self, job, limit):
        """Return a job's figure, or None if it failed, and remarks."""
        command = ["-m", "benchmarks.lib.gpu_jobs", self.device, *job.split()]
        good, output = self.run(command, limit)
        lines = output.strip().splitlines() or ["it ended without a message"]
        if not good:
            return None, lines[-1]
        fallbacks = [line for line in lines if any(words in line for words in FALLBACKS)]
        result = next(line for line in reversed(lines) if line.startswith("RESULT "))
        value, remark = json.loads(result.removeprefix("RESULT "))
        return value, " ".join([remark, *fallbacks])


def add_arguments(parser):
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-results.md"))
    parser.add_argument("--device", default="cuda", help="'cpu' rehearses the jobs at a tiny size")


def main(options):
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Path(folder), options.device)
        found, host = runner.measure("prepare", 90)
        if found is None:
            sys.exit(host)
        # Compiling for other GPUs needs none, and is left to `make test-gpu`.
        tests = ["-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "tests/gpu"]
        passed, output = runner.run([*tests, "-k", "not ampere"], 200)
        rows = [f"{host}\n", header("work", "figure", "SaVeNet's lead", "remarks")]
        rows.append(row("tests", output.strip().splitlines()[-1], "", ""))
        previous = None
        for name, unit, job, limit in JOBS:
            value, remark = runner.measure(job, limit)
            passed &= value is not None
            lead = ""
            if "painn" in job and value and previous:
                lead = f"{value / previous if unit == 'ms' else previous / value:.2f}"
            figure = "failed" if value is None else f"{value:,.5g} {unit}"
            rows.append(row(name, figure, lead, remark))
            options.output.write_text("\n".join(rows) + "\n")
            previous = value
    print(options.output.read_text())
    sys.exit(not passed)
