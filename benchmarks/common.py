"""What the benchmarks share: models as `spktrain` builds them, and a fair way to time them.

Each contestant runs in a process of its own, so that none inherits another's heap. They take turns
in short rounds, so that all meet the same load on the machine. Each runs twice: as it comes, and
with glibc told to keep freed memory, which spares the plain-torch models their page faults.
"""

import contextlib
import multiprocessing
import os
import platform
import statistics
import time
import warnings
from pathlib import Path

import hydra
import torch

warnings.filterwarnings("ignore", ".*torch.jit.script")

KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


def configure(*overrides):
    with hydra.initialize_config_module("schnetpack.configs", version_base="1.2"):
        return hydra.compose("train", [f"run.work_dir='{Path.cwd()}'", *overrides])


def load_data(config, split_file=None, first=()):
    from schnetpack_savenet import CachedDataModule

    torch.manual_seed(0)
    source = hydra.utils.instantiate(config.data, split_file=split_file)
    data = CachedDataModule(source, Path(config.run.data_dir, "cache"), first=first)
    data.prepare_data()
    data.setup()
    return data


def hardware():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if "model name" in line), None)
    threads = torch.get_num_threads()
    return f"{name or platform.machine()}, {threads} threads, torch {torch.__version__}"


def peak_memory(job):
    """The most bytes that tensors made during `job` hold at once."""
    with torch.profiler.profile(profile_memory=True) as profile:
        job()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def _serve(pipe, make_jobs, arguments):
    jobs = make_jobs(*arguments)
    for job in jobs:
        job()
    pipe.send(None)
    while pipe.recv():
        jobs[-1]()  # warms the caches after the others' turns
        start = time.perf_counter()
        for job in jobs:
            job()
        pipe.send((time.perf_counter() - start) / len(jobs))
    pipe.send(peak_memory(jobs[0]))


@contextlib.contextmanager
def _environment(variables):
    before = os.environ.copy()
    os.environ.update(variables)
    yield
    os.environ.clear()
    os.environ.update(before)


def race(make_jobs, contestants, rounds, tunings=(False, True)):
    """For each contestant: median seconds per job as it comes and with `KEEP_MEMORY`, and bytes.

    `make_jobs(*contestants[name])` returns the functions to time.
    """
    context, pipes = multiprocessing.get_context("spawn"), {}
    for name, arguments in contestants.items():
        for tuned in tunings:
            pipes[name, tuned], theirs = context.Pipe()
            with _environment(KEEP_MEMORY if tuned else {}):
                context.Process(target=_serve, args=(theirs, make_jobs, arguments)).start()
            theirs.close()
            pipes[name, tuned].recv()

    def ask(pipe, message):
        pipe.send(message)
        return pipe.recv()

    times = [{key: ask(pipe, True) for key, pipe in pipes.items()} for _ in range(rounds)]
    memory = {key: ask(pipe, False) for key, pipe in pipes.items()}
    return {
        name: (
            *(statistics.median(each[name, tuned] for each in times) for tuned in tunings),
            memory[name, False],
        )
        for name in contestants
    }


def report(results, items_per_job, unit):
    """The first contestant, as it comes, against both figures of every other."""
    ours = next(iter(results.values()))[0]
    print(f"{hardware()}\n")
    print(f"| | {unit} | with memory kept | first row is faster by | with memory kept | peak MB |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, (plain, tuned, memory) in results.items():
        rates = f"{items_per_job / plain:.4g} | {items_per_job / tuned:.4g}"
        print(
            f"| {name} | {rates} | {plain / ours:.2f} | {tuned / ours:.2f} | {memory / 1e6:.0f} |"
        )
