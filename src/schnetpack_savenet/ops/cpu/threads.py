"""Calling a compiled kernel from several threads."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _openmp_parallel() -> Callable[..., None] | None:
    """The entry point of the OpenMP runtime that torch is linked to, where it has GNU's.

    Torch's threads spin for a while after each operator. A second pool would fight them for the
    cores; borrowing them also makes the kernels follow `torch.set_num_threads`.
    """
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if function is not None:
        function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        function.restype = None
    return function


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="savenet")


def call(kernel: int, arguments: int, n_tasks: int) -> None:
    """Run the function at address `kernel` on enough threads for `n_tasks`, and wait for them."""
    if n_tasks > 1 and (parallel := _openmp_parallel()):
        # Always the whole team: the runtime ends and restarts threads when its size changes.
        parallel(kernel, arguments, torch.get_num_threads(), 0)
        return
    function = _KERNEL(kernel)
    helpers = [_pool().submit(function, arguments) for _ in range(n_tasks - 1)]
    try:
        function(arguments)
    finally:
        for helper in helpers:
            helper.result()
