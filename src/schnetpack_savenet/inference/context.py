"""Predictions put torch into the state that they need, whatever the caller's is."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_IMPORTED_IN = os.getpid()


@contextmanager
def prediction_context() -> Iterator[None]:
    """Leave inference mode, which forbids gradients, and use one thread in a forked process.

    A fork, as in `multiprocessing.Pool`, does not copy OpenMP's threads, and torch would wait for
    them forever.
    """
    n_threads = torch.get_num_threads()
    forked = os.getpid() != _IMPORTED_IN
    if forked:
        torch.set_num_threads(1)
    try:
        with torch.inference_mode(False):
            yield
    finally:
        if forked:
            torch.set_num_threads(n_threads)
