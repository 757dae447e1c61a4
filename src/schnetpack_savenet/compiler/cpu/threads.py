"""This calls a compiled kernel from several threads, with the libraries that torch brings."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

# A SHARED output moves to a fresh copy after this many items: short sums keep float32 accurate.
ITEMS_PER_COPY = 256

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _address(name: str) -> int:
    """Return the address of a function in the libraries that torch is linked to, or 0."""
    function = getattr(ctypes.CDLL(torch._C.__file__), name, None)
    return (function and ctypes.cast(function, ctypes.c_void_p).value) or 0


def gemm(bits: int) -> int:
    """Return the address of BLAS's matrix product."""
    return _address("sgemm_" if bits == 32 else "dgemm_")


def team_functions() -> tuple[int, int]:
    """Return the functions that wait for the other threads, and keep MKL on the calling one."""
    return _address("GOMP_barrier"), _address("MKL_Set_Num_Threads_Local")


def has_team_functions() -> bool:
    """Say whether torch has MKL and GNU OpenMP, as its builds for Linux on x86 do."""
    return all((_openmp_parallel(), gemm(32), gemm(64), *team_functions()))


@cache
def _openmp_parallel() -> Callable[..., None] | None:
    """Return the entry point of the OpenMP runtime that torch is linked to, if it is GNU's.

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
        # The whole team takes part, since the runtime restarts threads when its size changes.
        parallel(kernel, arguments, torch.get_num_threads(), 0)
        return
    function = _KERNEL(kernel)
    helpers = [_pool().submit(function, arguments) for _ in range(n_tasks - 1)]
    try:
        function(arguments)
    finally:
        for helper in helpers:
            helper.result()
