"""These functions name the machine, and measure time and memory in this process."""

import platform
import sys
import time
import tracemalloc
from pathlib import Path

import torch


def hardware():
    """Return a line that names the processor, the number of threads and torch's version."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if "model name" in line), None)
    threads = torch.get_num_threads()
    return f"{name or platform.machine()}, {threads} threads, torch {torch.__version__}"


def seconds_of(job):
    """Call `job`, and return how long it took."""
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def peak_memory(job):
    """Return the most bytes that the tensors made by `job` hold at once, plus that for arrays."""
    if workspace := sys.modules.get("schnetpack_savenet.compiler.cpu.workspace"):
        workspace.release()  # Its blocks are then made anew, and count among the arrays.
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()  # Any earlier, it would count what the profiler imports.
        job()
        arrays = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak + arrays
