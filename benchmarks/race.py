"""A fair way to time contestants. This file needs only torch, so that peers can run it too.

Each contestant runs in a process of its own, so that none inherits another's heap. They take turns
in short rounds, so that all meet the same load on the machine. Each may run twice: as it comes, and
with glibc told to keep freed memory, which spares the plain-torch models their page faults.
"""

import gc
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
_ENOUGH = 3.0  # seconds; a contestant leaves when its times for a job add up to this
_WARM = 0.3  # seconds; a shorter job is run once more before each round, to refill the caches


class Contestant(NamedTuple):
    """The function `make_jobs` in `file` takes `arguments`, and returns the functions to time."""

    file: Path
    arguments: tuple
    python: str = sys.executable
    tuned: bool = False  # whether it also runs with memory kept
    weighed: bool = False  # whether its peak memory is measured


class Result(NamedTuple):
    seconds: list[float]  # the median for a job, as it comes and perhaps with memory kept
    memory: float | None  # bytes


def hardware():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if "model name" in line), None)
    threads = torch.get_num_threads()
    return f"{name or platform.machine()}, {threads} threads, torch {torch.__version__}"


def peak_memory(job):
    """The most bytes that tensors made during `job` hold at once, plus the same for arrays."""
    if workspace := sys.modules.get("schnetpack_savenet.compiler.cpu.workspace"):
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


class _Worker:
    def __init__(self, name, contestant, tuned):
        self.name, self.times, self.memory = name, [], None
        self.weighed = contestant.weighed and not tuned
        self.process = subprocess.Popen(
            [contestant.python, __file__, contestant.file, json.dumps(contestant.arguments)],
            env=os.environ | (KEEP_MEMORY if tuned else {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, request=None):
        if request:
            print(request, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline() or sys.exit(f"{self.name} failed"))

    def retire(self):
        self.memory = self.ask("memory") if self.weighed else None
        self.process.communicate()


def race(contestants, rounds):
    """A `Result` for each of the named contestants. Slow ones leave early, to free memory."""
    workers = [
        _Worker(name, each, tuned)
        for name, each in contestants.items()
        for tuned in range(1 + each.tuned)
    ]
    for worker in workers:
        worker.ask()  # until all are ready
    running = list(workers)
    while running:
        for worker in list(running):
            worker.times.append(worker.ask("time"))
            if len(worker.times) == rounds or sum(worker.times) > _ENOUGH:
                running.remove(worker)
                worker.retire()
    own = {name: [each for each in workers if each.name == name] for name in contestants}
    return {
        name: Result([statistics.median(each.times) for each in runs], runs[0].memory)
        for name, runs in own.items()
    }


def _serve(file, arguments):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print too
    warnings.simplefilter("ignore")
    jobs, seconds = runpy.run_path(file)["make_jobs"](*json.loads(arguments)), None
    gc.freeze()
    gc.enable()
    print(0, file=answers, flush=True)
    for request in sys.stdin:
        if request == "memory\n":
            print(peak_memory(jobs[0]), file=answers, flush=True)
            continue
        # TorchScript optimises a function during its first two calls.
        for job in [jobs[0], *jobs] if seconds is None else jobs[-1:] * (seconds < _WARM):
            job()
        start = time.perf_counter()
        for job in jobs:
            job()
        print(seconds := (time.perf_counter() - start) / len(jobs), file=answers, flush=True)


if __name__ == "__main__":
    gc.disable()  # for the imports alone
    _serve(*sys.argv[1:])
    os._exit(0)  # an orderly end takes seconds, in which the others wait
