"""This multiplies dense features by constant sparse matrices, differentiably to any order."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .cpu import threads
from .cpu.workspace import borrow

type Indices = NDArray[np.int64]


class Block(NamedTuple):
    """A block does `out[rows, target] += weights * x[columns, source]`. Blocks may share arrays."""

    rows: Indices
    columns: Indices
    weights: NDArray[Any]
    target: int = 0
    source: int = 0


@dataclass(frozen=True)
class Sparse:
    """This maps (n_columns, n_sources, C) to (n_rows, n_targets, C). Its blocks are on the host."""

    blocks: Sequence[Block]
    out_shape: tuple[int, int]
    in_shape: tuple[int, int]

    def __matmul__(self, x: Tensor) -> Tensor:
        if x.shape[:2] != self.in_shape or x.ndim != 3:
            raise ValueError(f"expected features of {(*self.in_shape, 'C')}, got {tuple(x.shape)}")
        self._check()
        product: Tensor = _Product.apply(self, x)
        return product

    def _check(self) -> None:
        """The kernel trusts its indices."""
        limits = {}
        for block in self.blocks:
            limits[id(block.rows), self.out_shape[0]] = block.rows
            limits[id(block.columns), self.in_shape[0]] = block.columns
            in_range = (
                0 <= block.target < self.out_shape[1] and 0 <= block.source < self.in_shape[1]
            )
            if not in_range or not len(block.rows) == len(block.columns) == len(block.weights):
                raise ValueError("a block does not fit its sparse matrix")
        for (_, limit), indices in limits.items():
            if indices.dtype != np.int64 or indices.view(np.uint64).max(initial=0) >= max(limit, 1):
                raise IndexError(f"a block's indices are not 64-bit integers under {limit}")

    @property
    def transposed(self) -> "Sparse":
        blocks = [Block(b.columns, b.rows, b.weights, b.source, b.target) for b in self.blocks]
        return Sparse(blocks, self.in_shape, self.out_shape)


def summed(
    rows: Indices, columns: Indices, weights: NDArray[Any], n_rows: int, x: Tensor
) -> Tensor:
    """Return the sums of `weights * x[columns]` in `rows`, of shape (n_rows, C)."""
    matrix = Sparse([Block(rows, columns, weights)], (n_rows, 1), (len(x), 1))
    return (matrix @ x[:, None]).squeeze(1)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Sparse, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        x = x.to(torch.promote_types(x.dtype, torch.float32))  # sums are never in half precision
        out = borrow(x, *matrix.out_shape, x.shape[2]).zero_()
        (_add_by_kernel if x.is_cpu else add_by_torch)(matrix.blocks, x.contiguous(), out)
        return out

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[None, Tensor]:
        return None, _Product.apply(ctx.matrix.transposed, cotangent)


def add_by_torch(blocks: Sequence[Block], x: Tensor, out: Tensor) -> None:
    arrays = {id(each): each for block in blocks for each in block[:3]}
    sent = {key: torch.from_numpy(each).to(x.device) for key, each in arrays.items()}
    for block in blocks:
        rows, columns, weights = (sent[id(each)] for each in block[:3])
        terms = x[:, block.source].index_select(0, columns) * weights.to(x.dtype)[:, None]
        out[:, block.target].index_add_(0, rows, terms)


def _add_by_kernel(blocks: Sequence[Block], x: Tensor, out: Tensor) -> None:
    """This is ten times as fast as `add_by_torch`, which writes every term to memory first."""
    from .cpu.scatter import scatter_kernel

    size, n_channels = x.element_size(), x.shape[2]
    kernel = scatter_kernel(8 * size, n_channels)
    for block in blocks:
        rows, columns = np.ascontiguousarray(block.rows), np.ascontiguousarray(block.columns)
        weights = np.ascontiguousarray(block.weights, f"f{size}")
        words = array("q", [len(rows), *(each.ctypes.data for each in (rows, columns, weights))])
        for tensor, slot in ((x, block.source), (out, block.target)):
            words.extend(
                [tensor.data_ptr() + slot * n_channels * size, tensor.shape[1] * n_channels]
            )
        threads.call(kernel, words.buffer_info()[0], 1)
