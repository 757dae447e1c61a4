"""A trace holds for as long as the traced modules keep their attributes and their submodules."""

import operator
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module

from .inputs import Argument
from .pairs import OnPairs, Pairs
from .precision import autocast_dtype
from .tracing import Trace, trace

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_GLOBAL_HOOKS = [getattr(torch_module, f"_global{name}") for name in _HOOKS]


class NoKernelsError(Exception):
    """Its message says why a call cannot go through kernels."""


@dataclass
class State:
    """A state is the modules' attributes as they were at some time, with the traces made then."""

    modules: list[nn.Module]
    attributes: list[dict[str, Any]]  # the live dictionaries
    weights: list[dict[str, Any]]  # the same
    hooks: list[dict[int, Any]]  # the same
    seen: list[Any]  # the contents of the first two at that time
    traces: dict[Hashable, Trace | str] = field(default_factory=dict)  # or why there is none

    @classmethod
    def of(cls, owner: nn.Module, untraced: Collection[str] = ()) -> "State":
        """Return the state of `owner`, and of all its children but the `untraced`."""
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

    def traced(
        self, method: Any, pairs: Pairs, arguments: Sequence[Argument], n_directions: int
    ) -> Trace:
        """Return the trace for such a call. A failure to trace is remembered too."""
        dtype, device = pairs.vectors.dtype, pairs.vectors.device
        shapes = tuple(map(_signature, arguments))
        key = shapes, n_directions, pairs.cutoff, dtype, device, autocast_dtype(device)
        traced = self.traces.get(key)
        if isinstance(traced, Trace) and not traced.table.is_current(pairs.cutoff, device):
            traced = None
        if traced is None:
            try:
                traced = trace(method, self.modules, pairs, arguments, n_directions)
            except Exception as error:  # Code that was not written for symbols fails in any way.
                traced = f"it cannot be traced ({type(error).__name__}: {error})"
            self.traces[key] = traced
        if isinstance(traced, str):
            raise NoKernelsError(traced)
        return traced


def has_hooks(module: nn.Module) -> bool:
    """Say whether a hook would fire in a call of any module inside this one."""
    inner = (each for each in module.modules() if each is not module)
    return any(_GLOBAL_HOOKS) or any(getattr(each, name) for each in inner for name in _HOOKS)


def _contents(attributes: list[dict[str, Any]], weights: list[dict[str, Any]]) -> list[Any]:
    """Return all that a trace depends on. A weight may be replaced, but not come or go."""
    contents = list(chain.from_iterable(map(dict.values, attributes)))
    return contents + [each is None for table in weights for each in table.values()]


def _signature(argument: Argument) -> Hashable:
    if isinstance(argument, OnPairs):
        return argument.tensor.shape[1:], argument.is_odd
    return None if argument is None else argument.shape[1:]
