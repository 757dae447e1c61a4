"""`Compiled` calls a module's method through fused kernels, or in plain torch where it must."""

import logging
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from . import cpu, gpu, stepwise
from .autograd import Runner
from .inputs import Argument, Call
from .pairs import OnPairs, Pairs, one_direction
from .precision import autocast_dtype
from .state import NoKernelsError, State

log = logging.getLogger(__name__)

BACKENDS = ("auto", "fused", "triton", "torch")

_MAX_STATES = 4  # Training and evaluation mode are two states.


class Compiled:
    """This wraps `method(pairs, *arguments)` of a module, which returns tensors on atoms.

    The method is traced when it is first called, and again after an attribute or a submodule has
    changed. Parameters and buffers are read anew at every call.
    """

    def __init__(self, method: Any, untraced: Collection[str] = ()) -> None:
        """`untraced` names the module's children that the method does not call."""
        self._method, self._untraced = method, untraced
        self._states: list[State] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_states": []}  # Traces refer to the modules of the original.

    def __call__(self, pairs: Pairs, *arguments: Argument, backend: str = "auto") -> Any:
        """Return what the method would.

        Args:
            pairs: the method's first argument.
            arguments: tensors with a row for each atom, `OnPairs`, or None.
            backend: "torch" calls the method as it is. "fused" runs kernels or raises an error,
                and "triton" does that with the GPU's kernels on any device. "auto" runs kernels
                where it can, and logs once why it cannot.
        """
        if backend != "torch":
            report = partial(_report, type(self._method.__self__).__name__, backend)
            try:
                return self._run_kernels(pairs, arguments, backend, report)
            except NoKernelsError as obstacle:
                reason = str(obstacle)
            report(reason)
        tensors = [each.tensor if isinstance(each, OnPairs) else each for each in arguments]
        return self._method(pairs, *tensors)

    def _state(self) -> State:
        for state in self._states:
            if state.is_current():
                return state
        state = State.of(self._method.__self__, self._untraced)
        self._states = [state, *self._states][:_MAX_STATES]
        return state

    def _run_kernels(
        self,
        pairs: Pairs,
        arguments: Sequence[Argument],
        backend: str,
        report: Callable[[str], None],
    ) -> Any:
        """Return the method's results. `report` is for a kernel that fails in a later pass."""
        state, on_gpu = self._state(), _wants_triton(backend, pairs.vectors)
        _require_kernels(pairs.vectors, on_gpu)
        if any(state.hooks):
            raise NoKernelsError("they would skip a hook on one of its modules")
        on_pairs = [each for each in arguments if isinstance(each, OnPairs)]
        has_gradients = pairs.vectors.requires_grad or any(x.tensor.requires_grad for x in on_pairs)
        may_merge = not on_gpu and (pairs.gradients_are_summed or not has_gradients)
        forward = one_direction(pairs, on_pairs) if may_merge else None
        traced = state.traced(self._method, pairs, arguments, 1 if forward is None else 2)

        table = traced.table
        if on_gpu:
            atom_loop, pair_loop = gpu.loops(pairs, table.n_rows, table.spline, report)
            call = Call(pairs, arguments, None, pair_loop.first_rows)
            runner = Runner(atom_loop, pair_loop, stepwise.execute)
        else:
            atoms = cpu.over_atoms(pairs.n_atoms, traced.n_channels)
            visited, order = cpu.over_pairs(
                pairs, forward, table.n_rows, table.spline, traced.n_channels
            )
            call = Call(pairs, arguments, order, visited.first_rows)
            in_one_call = pairs.n_atoms > 0 and not autocast_dtype(pairs.vectors.device)
            runner = Runner(atoms, visited, cpu.execute if in_one_call else stepwise.execute)
        shapes = [(pairs.n_atoms, *row_shape) for row_shape in traced.row_shapes]
        inputs = [traced.fetch(value, call) for value in traced.graph.inputs]
        results = runner(traced.graph, shapes, inputs)
        return tuple(results) if traced.is_tuple else results[0]


def _require_kernels(like: Tensor, on_gpu: bool) -> None:
    """Raise the reason if no kernels can serve tensors like this one."""
    if like.dtype not in (torch.float32, torch.float64):
        raise NoKernelsError(f"there are none for {like.dtype}")
    if torch._C._are_functorch_transforms_active():
        raise NoKernelsError("torch.func cannot transform them")
    if on_gpu and (fault := gpu.fault_on(like.device)):
        raise NoKernelsError(fault)
    if not on_gpu and not like.is_cpu:
        raise NoKernelsError(f"there are none for {like.device.type}")


def _wants_triton(backend: str, like: Tensor) -> bool:
    return backend == "triton" or like.is_cuda


def _report(name: str, backend: str, obstacle: str) -> None:
    """An explicit request for kernels is met or refused. Only "auto" goes on without them."""
    if backend != "auto":
        raise ValueError(
            f"backend is {backend!r}, but {name} cannot use fused kernels: {obstacle}; "
            "backend='auto' would go on in plain torch"
        )
    _log_once(f"{name} runs in plain torch, without fused kernels: {obstacle}.")


@cache
def _log_once(message: str) -> None:
    log.warning(message)
