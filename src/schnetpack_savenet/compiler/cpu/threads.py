"""This calls a compiled kernel from several threads, and finds the library routines that it uses.

Torch's builds for Linux on x86 bring GNU OpenMP and MKL, which are borrowed. Elsewhere, as on a
Mac, the threads are Python's own and the matrix products SciPy's.
"""

import ctypes
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from scipy import LowLevelCallable
from threadpoolctl import ThreadpoolController

# A SHARED output moves to a fresh copy after this many items: short sums keep float32 accurate.
ITEMS_PER_COPY = 256

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _in_torch(name: str) -> Any:
    """Return a function of the libraries that torch is linked to, or None."""
    return getattr(ctypes.CDLL(torch._C.__file__), name, None)


def _address(function: Any) -> int:
    return (function and ctypes.cast(function, ctypes.c_void_p).value) or 0


def set_blas_threads() -> int:
    """Return the address of the function that keeps MKL on the calling thread, or 0 without MKL."""
    return _address(_in_torch("MKL_Set_Num_Threads_Local"))


def gemm(bits: int) -> int:
    """Return the address of BLAS's matrix product."""
    name = "sgemm" if bits == 32 else "dgemm"
    if set_blas_threads():
        return _address(_in_torch(f"{name}_"))
    from scipy.linalg import cython_blas

    exported = LowLevelCallable.from_cython(cython_blas, name)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_in = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    return int(pointer_in(exported.function, exported.signature.encode()))


def serial_blas() -> AbstractContextManager[object]:
    """Keep SciPy's BLAS, where that is the one in use, from starting threads of its own."""
    if _in_torch("MKL_Set_Num_Threads_Local"):
        return nullcontext()
    limit: AbstractContextManager[object] = _blas().limit(limits=1)
    return limit


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def give_way() -> int:
    """Return the address of the system's function that lets another thread have the core."""
    if sys.platform == "win32":
        return _address(ctypes.windll.kernel32.SwitchToThread)
    return _address(ctypes.CDLL(None).sched_yield)


def _openmp_parallel() -> Callable[..., None] | None:
    """Return the entry point of the OpenMP runtime that torch is linked to, if it has GNU's.

    Torch's threads spin for a while after each operator. A second pool would fight them for the
    cores.
    """
    function = _in_torch("GOMP_parallel")
    if function is not None and function.argtypes is None:
        function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        function.restype = None
    return function


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="savenet")


def call(kernel: int, arguments: int, n_tasks: int) -> None:
    """Run the function at address `kernel` on enough threads for `n_tasks`, and wait for them."""
    function, n_threads = _KERNEL(kernel), torch.get_num_threads()
    if n_tasks == 1 or n_threads == 1:
        function(arguments)
    elif parallel := _openmp_parallel():
        # The whole team takes part, since the runtime restarts threads when its size changes.
        parallel(kernel, arguments, n_threads, 0)
    else:
        helpers = [_pool().submit(function, arguments) for _ in range(min(n_tasks, n_threads) - 1)]
        try:
            function(arguments)
        finally:
            for helper in helpers:
                helper.result()
