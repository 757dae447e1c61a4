"""A graph's inputs are taken anew at every call: from the arguments, the pairs and the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from .graph import Extent, Size, Value
from .pairs import OnPairs, Pairs
from .recorder import TraceError

type Argument = Tensor | OnPairs | None


@dataclass
class Call:
    """This is one call of a compiled function.

    Attributes:
        pairs: the pairs, as the caller gave them.
        arguments: the other arguments.
        order: the pairs that the kernels visit, in their order; or None for all, as they are.
        first_rows: (n_visited,) each visited pair's first row in a table.
    """

    pairs: Pairs
    arguments: Sequence[Argument]
    order: Tensor | None
    first_rows: Tensor

    def argument(self, number: int) -> Tensor:
        """Return an argument as the kernels need it. Autocast may have narrowed it."""
        argument: Any = self.arguments[number]
        tensor = self._visited(argument.tensor) if isinstance(argument, OnPairs) else argument
        return tensor.to(self.pairs.vectors.dtype)

    @cached_property
    def vectors(self) -> Tensor:
        return self._visited(self.pairs.vectors)

    @cached_property
    def distances(self) -> Tensor:
        distances: Tensor = torch.linalg.vector_norm(self.vectors, dim=1)
        return distances

    def _visited(self, tensor: Tensor) -> Tensor:
        return tensor if self.order is None else tensor.index_select(0, self.order)


type Fetch = Callable[[Call], Tensor]


class Inputs:
    """This notes the inputs of a graph while it is traced, each with the way to fetch it."""

    def __init__(self, modules: Sequence[nn.Module], like: Tensor) -> None:
        """The traced code may use the parameters and buffers of `modules`."""
        self.dtype, self.device = like.dtype, like.device
        self.fetches: dict[Value, Fetch] = {}
        self._modules = modules
        self._weights: dict[tuple[int, bool], Value] = {}

    def add(self, extent: Extent, factor: int, fetch: Fetch) -> Value:
        """Return a new input."""
        value = Value(Size(extent, factor))
        self.fetches[value] = fetch
        return value

    def weight(self, tensor: Tensor, transposed: bool = False) -> Value:
        """Return the input for a parameter or a buffer, which each call looks up by its name."""
        if (key := (id(tensor), transposed)) not in self._weights:
            fetch = self._lookup(tensor)
            if transposed:
                self._weights[key] = self.add(Extent.ONE, tensor.numel(), lambda c: fetch(c).T)
            else:
                self._weights[key] = self.add(Extent.ONE, tensor.numel(), fetch)
        return self._weights[key]

    def _lookup(self, tensor: Tensor) -> Fetch:
        homes: list[tuple[dict[str, Any], str, bool]] = [
            (table, name, table is module._buffers)
            for module in self._modules
            for table in (module._parameters, module._buffers)
            for name, each in table.items()
            if each is tensor
        ]
        if len(homes) != 1:
            raise TraceError("it uses a tensor that is not just one parameter or buffer")
        (table, name, is_buffer), shape, dtype = homes[0], tensor.shape, self.dtype

        def fetch(call: Call) -> Tensor:
            current: Tensor = table[name]
            if current.shape != shape:
                raise ValueError(f"{name} has changed its shape from {shape} to {current.shape}")
            return current.to(dtype) if is_buffer else current

        return fetch
