"""A race times several contestants under the same conditions.

Each contestant runs in a process of its own, so that none inherits another's heap. They take turns
in short rounds, so that all meet the same load on the machine. Each may run twice: as it comes, and
with glibc told to keep freed memory, which spares the plain-torch models their page faults.
"""

import gc
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
import warnings
from typing import NamedTuple

from .machine import peak_memory
from .processes import environment

KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
_ENOUGH = 3.0  # seconds; a contestant leaves when its times for a job add up to this
_WARM = 0.3  # seconds; a shorter job is run once more before each round, to refill the caches


class Contestant(NamedTuple):
    """The function `make_jobs` of `module` takes `arguments`, and returns the functions to time."""

    module: str
    arguments: dict  # They travel as JSON.
    python: str = sys.executable
    tuned: bool = False  # whether it also runs with memory kept
    weighed: bool = False  # whether its peak memory is measured


class Result(NamedTuple):
    seconds: list[float]  # the median for a job, as it comes and perhaps with memory kept
    memory: float | None  # bytes


class _Worker:
    """This is one process of a contestant, which runs `_serve`."""

    def __init__(self, name, contestant, tuned):
        self.name, self.times, self.memory = name, [], None
        self.weighed = contestant.weighed and not tuned
        arguments = json.dumps(contestant.arguments)
        self.process = subprocess.Popen(
            [contestant.python, "-m", __name__, contestant.module, arguments],
            env=environment(**(KEEP_MEMORY if tuned else {})),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def answer(self):
        line = self.process.stdout.readline()
        if not line:
            sys.exit(f"{self.name} failed")
        return float(line)

    def ask(self, request):
        print(request, file=self.process.stdin, flush=True)
        return self.answer()

    def retire(self):
        self.memory = self.ask("memory") if self.weighed else None
        self.process.communicate()


def race(contestants, rounds):
    """Return a `Result` for each named contestant. Slow ones leave early, to free memory."""
    workers = []
    for name, contestant in contestants.items():
        workers.append(_Worker(name, contestant, tuned=False))
        if contestant.tuned:
            workers.append(_Worker(name, contestant, tuned=True))
    for worker in workers:
        worker.answer()  # The first says that it is ready.
    running = list(workers)
    while running:
        for worker in list(running):
            worker.times.append(worker.ask("time"))
            if len(worker.times) >= rounds or sum(worker.times) > _ENOUGH:
                running.remove(worker)
                worker.retire()
    own = {name: [each for each in workers if each.name == name] for name in contestants}
    return {
        name: Result([statistics.median(each.times) for each in runs], runs[0].memory)
        for name, runs in own.items()
    }


def _serve(module, arguments):
    """Answer each line of the standard input with a time or with the peak memory."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Libraries print too.
    warnings.simplefilter("ignore")
    gc.disable()  # This speeds up the imports.
    jobs = importlib.import_module(module).make_jobs(**json.loads(arguments))
    sys.modules["torch"].set_flush_denormal(True)  # Gaussian bases underflow, at a cost on Intel.
    gc.freeze()
    gc.enable()
    print(0, file=answers, flush=True)

    warm_up = [jobs[0], *jobs]  # TorchScript optimises a function during its first two calls.
    for request in sys.stdin:
        if request == "memory\n":
            print(peak_memory(jobs[0]), file=answers, flush=True)
            continue
        for job in warm_up:
            job()
        start = time.perf_counter()
        for job in jobs:
            job()
        seconds = (time.perf_counter() - start) / len(jobs)
        warm_up = [jobs[-1]] if seconds < _WARM else []
        print(seconds, file=answers, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
    os._exit(0)  # An orderly end takes seconds, in which the others wait.
