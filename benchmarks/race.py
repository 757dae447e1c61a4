"""A fair way to time contestants. This file needs only torch, so that peers can run it too.

Each contestant runs in a process of its own, so that none inherits another's heap. They take turns
in short rounds, so that all meet the same load on the machine. Each may run twice: as it comes, and
with glibc told to keep freed memory, which spares the plain-torch models their page faults.
"""

import json
import os
import platform
import runpy
import statistics
import subprocess
import sys
import time
import tracemalloc
import warnings
from pathlib import Path
from typing import NamedTuple

import torch

KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
_WARM = 0.3  # seconds; a shorter job is run once more before each round, to refill the caches


class Contestant(NamedTuple):
    """The function `make_jobs` in `file` takes `arguments`, and returns the functions to time."""

    file: Path
    arguments: tuple
    python: str = sys.executable
    tuned: bool = False  # whether it also runs with memory kept


class Result(NamedTuple):
    seconds: list[float]  # the median for a job, as it comes and perhaps with memory kept
    memory: int  # bytes


def hardware():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if "model name" in line), None)
    threads = torch.get_num_threads()
    return f"{name or platform.machine()}, {threads} threads, torch {torch.__version__}"


def peak_memory(job):
    """The most bytes that tensors made during `job` hold at once, plus the same for arrays."""
    if workspace := sys.modules.get("schnetpack_savenet.ops.cpu.workspace"):
        workspace.release()  # so that it counts, among the arrays
    tracemalloc.start()
    with torch.profiler.profile(profile_memory=True) as profile:
        job()
        arrays = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak + arrays


def race(contestants, rounds):
    """A `Result` for each of the named contestants."""
    workers = {
        (name, tuned): subprocess.Popen(
            [each.python, __file__, each.file, json.dumps(each.arguments)],
            env=os.environ | (KEEP_MEMORY if tuned else {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name, each in contestants.items()
        for tuned in range(1 + each.tuned)
    }

    def ask(key, request):
        print(request, file=workers[key].stdin, flush=True)
        return float(workers[key].stdout.readline() or sys.exit(f"{key[0]} failed"))

    try:
        for key in workers:
            ask(key, "warm")
        times = [{key: ask(key, "time") for key in workers} for _ in range(rounds)]
        return {
            name: Result(
                [statistics.median(t[key] for t in times) for key in workers if key[0] == name],
                int(ask((name, False), "memory")),
            )
            for name in contestants
        }
    finally:
        for worker in workers.values():
            worker.communicate()


def _serve(file, arguments):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print too
    warnings.simplefilter("ignore")
    jobs, seconds = runpy.run_path(file)["make_jobs"](*json.loads(arguments)), 0.0
    for request in sys.stdin:
        if request == "memory\n":
            print(peak_memory(jobs[0]), file=answers, flush=True)
            continue
        # TorchScript optimises a function on its first calls.
        for job in jobs[-1:] * (2 if request == "warm\n" else seconds < _WARM):
            job()
        start = time.perf_counter()
        for job in jobs:
            job()
        print(seconds := (time.perf_counter() - start) / len(jobs), file=answers, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
