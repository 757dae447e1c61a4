"""`Compiled` calls a module's method through fused kernels, or in plain torch where it must."""

import logging
import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from . import cpu, gpu, stepwise
from .autograd import Runner
from .inputs import Argument, Call
from .pairs import OnPairs, Pairs, one_direction
from .precision import autocast_dtype
from .tracing import Trace, trace

log = logging.getLogger(__name__)

BACKENDS = ("auto", "fused", "triton", "torch")

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_GLOBAL_HOOKS = [getattr(torch_module, f"_global{name}") for name in _HOOKS]
_MAX_STATES = 4  # Training and evaluation mode are two states.


class _NoKernelsError(Exception):
    """Its message says why a call cannot go through kernels."""


@dataclass
class _State:
    """A state is the modules' attributes as they were at some time, with the traces made then."""

    modules: list[nn.Module]
    attributes: list[dict[str, Any]]  # the live dictionaries
    weights: list[dict[str, Any]]  # the same
    hooks: list[dict[int, Any]]  # the same
    seen: list[Any]  # the contents of the first two at that time
    traces: dict[Hashable, Trace | str] = field(default_factory=dict)  # or why there is none

    @classmethod
    def of(cls, owner: nn.Module, untraced: Collection[str]) -> "_State":
        children = [child for name, child in owner.named_children() if name not in untraced]
        parts = list({each: None for child in children for each in child.modules()})
        modules = [owner, *parts]
        attributes = [table for each in modules for table in (vars(each), each._modules)]
        weights = [table for each in modules for table in (each._parameters, each._buffers)]
        hooks = [getattr(each, name) for each in parts for name in _HOOKS] + _GLOBAL_HOOKS
        return cls(modules, attributes, weights, hooks, _contents(attributes, weights))

    def is_current(self) -> bool:
        now = _contents(self.attributes, self.weights)
        return len(now) == len(self.seen) and all(map(operator.is_, now, self.seen))


def _contents(attributes: list[dict[str, Any]], weights: list[dict[str, Any]]) -> list[Any]:
    """Return all that a trace depends on. A weight may be replaced, but not come or go."""
    contents = list(chain.from_iterable(map(dict.values, attributes)))
    return contents + [each is None for table in weights for each in table.values()]


class Compiled:
    """This wraps `method(pairs, *arguments)` of a module, which returns tensors on atoms.

    The method is traced when it is first called, and again after an attribute or a submodule has
    changed. Parameters and buffers are read anew at every call.
    """

    def __init__(self, method: Any, untraced: Collection[str] = ()) -> None:
        """`untraced` names the module's children that the method does not call."""
        self._method, self._untraced = method, untraced
        self._states: list[_State] = []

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
            except _NoKernelsError as obstacle:
                reason = str(obstacle)
            report(reason)
        tensors = [each.tensor if isinstance(each, OnPairs) else each for each in arguments]
        return self._method(pairs, *tensors)

    def _state(self) -> _State:
        for state in self._states:
            if state.is_current():
                return state
        state = _State.of(self._method.__self__, self._untraced)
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
            raise _NoKernelsError("they would skip a hook on one of its modules")
        on_pairs = [each for each in arguments if isinstance(each, OnPairs)]
        has_gradients = pairs.vectors.requires_grad or any(x.tensor.requires_grad for x in on_pairs)
        may_merge = not on_gpu and (pairs.gradients_are_summed or not has_gradients)
        forward = one_direction(pairs, on_pairs) if may_merge else None
        traced = self._traced(state, pairs, arguments, 1 if forward is None else 2)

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
            in_one_call = cpu.can_execute(atoms) and not autocast_dtype(pairs.vectors.device)
            runner = Runner(atoms, visited, cpu.execute if in_one_call else stepwise.execute)
        shapes = [(pairs.n_atoms, *row_shape) for row_shape in traced.row_shapes]
        results = runner(traced.graph, shapes, [fetch(call) for fetch in traced.fetches])
        return tuple(results) if traced.is_tuple else results[0]

    def _traced(
        self, state: _State, pairs: Pairs, arguments: Sequence[Argument], n_directions: int
    ) -> Trace:
        """Return the trace for such a call. A failure to trace is remembered too."""
        dtype, device = pairs.vectors.dtype, pairs.vectors.device
        shapes = tuple(map(_signature, arguments))
        key = shapes, n_directions, pairs.cutoff, dtype, device, autocast_dtype(device)
        traced = state.traces.get(key)
        if isinstance(traced, Trace) and not traced.table.is_current(pairs.cutoff, device):
            traced = None
        if traced is None:
            try:
                traced = trace(self._method, state.modules, pairs, arguments, n_directions)
            except Exception as error:  # Code that was not written for symbols fails in any way.
                traced = f"it cannot be traced ({type(error).__name__}: {error})"
            state.traces[key] = traced
        if isinstance(traced, str):
            raise _NoKernelsError(traced)
        return traced


def has_hooks(module: nn.Module) -> bool:
    """Say whether a hook would fire in a call of any module inside this one."""
    inner = (each for each in module.modules() if each is not module)
    return any(_GLOBAL_HOOKS) or any(getattr(each, name) for each in inner for name in _HOOKS)


def _require_kernels(like: Tensor, on_gpu: bool) -> None:
    """Raise the reason if no kernels can serve tensors like this one."""
    if like.dtype not in (torch.float32, torch.float64):
        raise _NoKernelsError(f"there are none for {like.dtype}")
    if torch._C._are_functorch_transforms_active():
        raise _NoKernelsError("torch.func cannot transform them")
    if on_gpu and (fault := gpu.fault_on(like.device)):
        raise _NoKernelsError(fault)
    if not on_gpu and not like.is_cpu:
        raise _NoKernelsError(f"there are none for {like.device.type}")


def _wants_triton(backend: str, like: Tensor) -> bool:
    return backend == "triton" or like.is_cuda


def _signature(argument: Argument) -> Hashable:
    if isinstance(argument, OnPairs):
        return argument.tensor.shape[1:], argument.is_odd
    return None if argument is None else argument.shape[1:]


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
