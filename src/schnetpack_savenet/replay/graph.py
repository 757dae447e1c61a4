"""Work on tensors that stay at fixed addresses can be recorded, and then replayed.

A replay repeats the kernels, not the Python: shapes, branches and plain numbers are those of the
recording, and only the contents of tensors can differ.
"""

import gc
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

log = logging.getLogger(__name__)

# The first replay has the inputs of the recording. Only the second can show that one is stuck.
N_CHECKS = 2

type Step = Callable[[Any], Any]


def available(device: torch.device) -> bool:
    """Say whether `device` has CUDA graphs, and `SAVENET_GRAPHS=0` has not turned them off."""
    return device.type == "cuda" and os.environ.get("SAVENET_GRAPHS") != "0"


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream for all recordings, since torch keeps freed memory for each stream."""
    return torch.cuda.Stream(device)


def _in_turn(steps: Iterable[Step]) -> list[Any]:
    """Run the steps without a graph, each on the result of the one before. Return all results."""
    results = [None]
    for step in steps:
        results.append(step(results[-1]))
    return results[1:]


@contextmanager
def _alone() -> Iterator[None]:
    """Keep a recording and all other graphs from harming each other.

    A graph that is destroyed frees the cuBLAS workspace of its stream. A workspace made during the
    recording lies in that graph's own memory, and is forgotten afterwards so that no other uses it.
    And a graph must not be destroyed while another is recorded, as the garbage collector might do.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if was_collecting:
            gc.enable()


def _record(device: torch.device, steps: Iterable[Step]) -> list[tuple[Callable[[], None], Any]]:
    """Return, for each step, the function that replays it and the result that this refills."""
    recorded = []
    result = None
    stream = _stream(device)
    pool = torch.cuda.graph_pool_handle()
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.device(device), torch.cuda.stream(stream):
        _in_turn(steps)  # This compiles and checks kernels, which a recording must not do.
        with _alone():
            for step in steps:
                graph = torch.cuda.CUDAGraph()
                # Other threads may go on using CUDA: the loader's pins memory, NCCL's polls events.
                with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                    result = step(result)
                recorded.append((graph.replay, result))
    torch.cuda.current_stream(device).wait_stream(stream)
    return recorded


class Graph:
    """This replays steps in their order. Each takes the result of the one before, or None."""

    def __init__(self, device: torch.device, *steps: Step) -> None:
        self.device, self.steps = device, steps
        with self._same_random_numbers():
            self._recorded = _record(device, steps)

    def play(self, step: int = 0) -> Any:
        """Replay one step and return its result, which the next replay overwrites."""
        replay, result = self._recorded[step]
        replay()
        return result

    def verify(self, tensors_of: Callable[[list[Any]], Iterable[Tensor]], tolerance: float) -> None:
        """Compare a replay with running the steps. `tensors_of` picks from their results."""
        with self._same_random_numbers():
            expected = list(tensors_of(_in_turn(self.steps)))
        with self._same_random_numbers():
            replayed = tensors_of([self.play(step) for step in range(len(self.steps))])
        for got, want in zip(replayed, expected, strict=True):
            require_close(got, want, tolerance)

    def _same_random_numbers(self) -> AbstractContextManager[None]:
        return torch.random.fork_rng([self.device] if self.device.type == "cuda" else [])


def require_close(got: Tensor, want: Tensor, tolerance: float, slack: float = 0.0) -> None:
    """Raise unless the norm of the error is within `tolerance` of that of `want`, plus `slack`."""
    error = (got.detach() - want).detach().double().norm()
    size = want.detach().double().norm()
    if not error <= tolerance * size + slack:
        raise ArithmeticError(f"its result is off by {float(error):.1e} in {float(size):.1e}")


class FastPath:
    """This is an optimisation that is given up, with a message, if it fails on this machine."""

    def __init__(self, name: str, works: bool = True) -> None:
        self.name, self.works = name, works

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Run a block. If it fails, warn, set `works` to False, and go on after the block."""
        try:
            yield
        except Exception as error:  # drivers and libraries fail with any kind
            self.works = False
            kind = type(error).__name__
            log.warning("%s failed (%s: %s). Going on without it.", self.name, kind, error)
