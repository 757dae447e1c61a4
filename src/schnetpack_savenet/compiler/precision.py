"""Mixed precision must leave some products alone. These functions find it and suspend it."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def autocasting(device: torch.device) -> bool:
    """Say whether autocast is on for that device."""
    return torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """Return the type that autocast computes matrix products in, or None if it is off."""
    return torch.get_autocast_dtype(device.type) if autocasting(device) else None


def full_precision(like: Tensor) -> AbstractContextManager[object]:
    """Suspend autocast on that tensor's device, since bfloat16 keeps under three digits."""
    if autocasting(like.device):
        return torch.autocast(like.device.type, enabled=False)
    return nullcontext()
