"""Which kernels serve a tensor."""

import logging
from collections.abc import Callable, Hashable
from functools import cache
from types import ModuleType

import torch
from torch import Tensor

from . import cpu, gpu
from .trial import Trial, fault_of

log = logging.getLogger(__name__)

BACKENDS = ("auto", "fused", "triton", "torch")

_FAULTS: dict[Hashable, str | None] = {}


def kernels_for(
    like: Tensor, backend: str, layout: Hashable, make_trial: Callable[[], Trial]
) -> ModuleType | None:
    """The back end's package, or None for plain torch.

    Triton's kernels must first pass a trial, once for each `layout` of a layer.
    """
    if backend == "torch":
        return None
    if like.dtype not in (torch.float32, torch.float64):
        obstacle = f"for {like.dtype}"
    elif _prefers_triton(like, backend):
        if (key := (like.device, like.dtype, layout)) not in _FAULTS:
            _FAULTS[key] = fault_of(gpu, make_trial, like.device, like.dtype)
        if _FAULTS[key] is None:
            return gpu
        obstacle = f"that work on {like.device} ({_FAULTS[key]})"
    elif like.is_cpu:
        return cpu
    else:
        obstacle = f"on {like.device.type}"
    if backend != "auto":
        raise ValueError(f"backend is {backend!r}, but there are no fused kernels {obstacle}")
    _report_plain_path(obstacle)
    return None


def _prefers_triton(like: Tensor, backend: str) -> bool:
    return like.is_cuda or backend == "triton"


@cache
def _report_plain_path(obstacle: str) -> None:
    log.warning("SaVeNet has no fused kernels %s, and uses plain torch.", obstacle)
