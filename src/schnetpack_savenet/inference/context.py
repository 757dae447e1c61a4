"""Predictions put torch into the state that they need, whatever the caller's is."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

_IMPORTED_IN = os.getpid()


def prediction_context() -> AbstractContextManager[None]:
    """Leave inference mode, which forbids gradients, and use one thread in a forked process.

    A fork, as in `multiprocessing.Pool`, does not copy OpenMP's threads, and torch would wait for
    them forever.
    """
    is_forked = os.getpid() != _IMPORTED_IN
    return _changed(is_forked) if is_forked or torch.is_inference_mode_enabled() else nullcontext()


@contextmanager
def _changed(is_forked: bool) -> Iterator[None]:
    n_threads = torch.get_num_threads()
    if is_forked:
        torch.set_num_threads(1)
    try:
        with torch.inference_mode(False):
            yield
    finally:
        if is_forked:
            torch.set_num_threads(n_threads)
