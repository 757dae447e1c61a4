"""Large temporary tensors get memory here that is used again.

The C library hands large freed blocks back to the system, and faulting them in anew takes as long
as the arithmetic that fills them.
"""

import itertools
import math
import weakref
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

ALIGNMENT = 64  # bytes
_SMALLEST = 2**18  # bytes; the C library is good at less
_PATIENCE = 200  # a free block is given up once so many requests have passed it by

_REQUESTS = itertools.count()
# Blocks are filed under the request that last had them.
# Each change is one operation, so threads need no lock.
_FREE: dict[int, NDArray[np.uint8]] = {}


def borrow(like: Tensor, *shape: int) -> Tensor:
    """Act as `like.new_empty(shape)`. The memory comes back when the tensor's last view is gone."""
    n_bytes = math.prod(shape) * like.element_size()
    if n_bytes < _SMALLEST or not like.is_cpu or like.dtype not in (torch.float32, torch.float64):
        return like.new_empty(shape)
    request = next(_REQUESTS)
    block = _take(n_bytes, request)
    array: Any = np.ndarray(shape, f"f{like.element_size()}", block, -block.ctypes.data % ALIGNMENT)
    weakref.finalize(array, _FREE.__setitem__, request, block).atexit = False
    return torch.from_numpy(array)


def _take(n_bytes: int, request: int) -> NDArray[np.uint8]:
    sizes = {key: len(block) - ALIGNMENT for key, block in _FREE.copy().items()}
    fitting = [key for key, size in sizes.items() if n_bytes <= size <= 3 * n_bytes]
    block = _FREE.pop(max(fitting), None) if fitting else None  # the latest may still be cached
    for key, size in sizes.items():
        if key < request - _PATIENCE or (block is None and size < n_bytes):
            _FREE.pop(key, None)
    # Batches vary in size. Pages that are never touched cost nothing.
    return np.empty(n_bytes + n_bytes // 4 + ALIGNMENT, np.uint8) if block is None else block


def release() -> None:
    """Give up all memory that no tensor is using."""
    _FREE.clear()
