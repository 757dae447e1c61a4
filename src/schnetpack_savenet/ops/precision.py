"""What mixed precision must leave alone."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def autocasting(device: torch.device) -> bool:
    return torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)


def full_precision(like: Tensor) -> AbstractContextManager[object]:
    """Suspends autocast on that tensor's device. bfloat16 keeps under three digits."""
    if autocasting(like.device):
        return torch.autocast(like.device.type, enabled=False)
    return nullcontext()
