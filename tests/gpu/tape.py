"""What a CUDA graph does, on a CPU: it repeats recorded operations on the very same tensors.

Python does not run again, so a shape, branch or number that should have changed stays stuck.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from schnetpack_savenet.compiler.gpu import launch
from schnetpack_savenet.replay import graph

COPIES_FROM_HOST = [torch.ops.aten.lift_fresh.default]


class Tape(TorchDispatchMode):
    recording = None

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function in COPIES_FROM_HOST:
            raise RuntimeError(f"{function} is not permitted when a stream is capturing")
        result = function(*args, **kwargs or {})
        if not function.is_view:
            self.operations.append((function, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        with torch.autocast("cpu", enabled=False):
            for function, args, kwargs, result in self.operations:
                again = function(*args, **kwargs)
                for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)


def install(patch):
    """Make the package take the CPU for a device that has graphs."""
    real_launch = launch.launch

    def taped_launch(*arguments):
        with _disable_current_modes():
            real_launch(*arguments)
        if Tape.recording is not None:
            Tape.recording.operations.append((real_launch, arguments, {}, None))

    def record(device, steps):
        recorded, result = [], None
        graph._in_turn(steps)
        for step in steps:
            with Tape() as Tape.recording:
                result = step(result)
            recorded.append((Tape.recording.replay, result))
            Tape.recording = None
        return recorded

    patch.setattr(launch, "launch", taped_launch)
    patch.setattr(graph, "_record", record)
    patch.setattr(graph, "available", lambda device: True)
