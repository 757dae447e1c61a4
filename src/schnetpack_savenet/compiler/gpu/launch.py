"""This hands a kernel's source to Triton, which compiles it on first use and keeps it on disk."""

import hashlib
import linecache
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch

from .codegen import N_WARPS, Kernel


@cache
def jit(source: str) -> Any:
    import triton

    # Triton reads a function's source back through `inspect`.
    name = f"<savenet kernel {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    scope = {"__name__": __name__, "tl": triton.language}
    exec(compile(source, name, "exec"), scope)
    counts = [each for each in ("n_items", "n_rows") if each in source]
    return triton.jit(scope["kernel"], do_not_specialize=counts)  # or new sizes would recompile


def launch(
    kernel: Kernel, grid: tuple[int, ...], arguments: Mapping[str, Any], device: torch.device
) -> None:
    """`arguments` has each of the kernel's parameters by name, and may have more."""
    if all(grid):
        with torch.cuda.device(device if device.type == "cuda" else -1):
            values = [arguments[name] for name in kernel.parameters]
            jit(kernel.source)[grid](*values, num_warps=N_WARPS)
