"""The GPU tests and benchmarks, in under 8 minutes, as one table.

Each job has a process and a time limit of its own. If pack.py has filled .offline/, nothing has to
be installed: its wheels are unpacked into a temporary folder, and the source is used in place.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TOTAL_SECONDS = 465

# What is measured, its unit, the job in jobs.py, and its limit in seconds.
JOBS = [
    ("QM9 training, SaVeNet-B, batch 128", "molecules/s", "train savenet", 70),
    ("stock `spktrain`, PaiNN", "molecules/s", "train painn", 60),
    ("MD step, 27 atoms, SaVeNet-B", "ms", "md savenet 27", 40),
    ("`SpkCalculator`, PaiNN", "ms", "md painn 27", 30),
    ("MD step, 10,000 atoms, SaVeNet-B", "ms", "md savenet 10000", 40),
    ("`SpkCalculator`, PaiNN", "ms", "md painn 10000", 40),
    ("training on the 64 largest QM9 molecules", "GB at the peak", "memory", 30),
    ("QM9 training in bf16", "molecules/s", "train bf16", 45),
    ("QM9 training without graphs", "molecules/s", "train eager", 45),
    ("growth of memory in MD", "MB", "soak", 150),
]


class Runner:
    def __init__(self, folder, device):
        self.folder, self.device, self.deadline = folder, device, time.monotonic() + TOTAL_SECONDS
        paths = [HERE, HERE.parent]
        for archive in sorted((ROOT / ".offline").glob("*")):
            zipfile.ZipFile(archive).extractall(folder)
            paths[2:] = folder, ROOT / "src"
        self.environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}

    def run(self, arguments, limit):
        """Whether it succeeded, and what it printed."""
        limit = min(limit, self.deadline - time.monotonic())
        if limit < 5:
            return False, "no time was left"
        with subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment | {"DEADLINE": str(time.time() + limit)},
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
        """The figure or None, and remarks."""
        good, output = self.run([HERE / "jobs.py", self.device, *job.split()], limit)
        lines = output.strip().splitlines()
        if not good:
            return None, lines[-1]
        fallbacks = [x for x in lines if "Going on without it" in x or "uses plain torch" in x]
        value, remark = json.loads(next(x for x in reversed(lines) if x.startswith("RESULT "))[7:])
        return value, " ".join([remark, *fallbacks])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-results.md"))
    parser.add_argument("--device", default="cuda", help="'cpu' rehearses the jobs at a tiny size")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Path(folder), options.device)
        found, host = runner.measure("prepare", 90)
        if found is None:
            sys.exit(host)
        # Compiling for other GPUs needs none, and is left to `make test-gpu`.
        tests = ["-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "tests/gpu"]
        passed, output = runner.run([*tests, "-k", "not ampere"], 200)
        rows = [f"{host}\n", "| work | figure | SaVeNet's lead | remarks |", "| --- " * 4 + "|"]
        rows.append(f"| tests | {output.strip().splitlines()[-1]} | | |")
        previous = None
        for name, unit, job, limit in JOBS:
            value, remark = runner.measure(job, limit)
            passed &= value is not None
            lead = ""
            if "painn" in job and value and previous:
                lead = f"{value / previous if unit == 'ms' else previous / value:.2f}"
            figure = "failed" if value is None else f"{value:,.5g} {unit}"
            rows.append(f"| {name} | {figure} | {lead} | {remark} |")
            options.output.write_text("\n".join(rows) + "\n")
            previous = value
    print(options.output.read_text())
    sys.exit(not passed)


if __name__ == "__main__":
    main()
