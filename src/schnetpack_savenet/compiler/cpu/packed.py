"""A product with a fixed matrix has a kernel of its own, which reads that matrix in panels.

BLAS rearranges both factors on every call. For a molecule's few rows, that takes as long as the
arithmetic. A potential's weights are rearranged once. For many rows, the kernel equals MKL.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from llvmlite import binding, ir
from torch import Tensor

from ..graph import Extent, Graph, Product, Step, Value
from ..potential import Pass
from .function import Function
from .jit import compile_source, native_lanes
from .routines import part_of
from .vectors import I64

# A tile of the result stays in 12 of AVX's 16 registers.
_TILE_ROWS, _TILE_VECTORS = 6, 2
_BLOCK_ROWS = 8 * _TILE_ROWS  # These stay in the first cache while all panels go by.


@dataclass(frozen=True, eq=False)
class PackedProduct(Product):
    """The right factor is stored as (n_panels, n_terms, the columns of a panel)."""


@cache
def _suits_processor() -> bool:
    """Others keep their BLAS, which on a Mac has a matrix unit."""
    return bool(binding.get_host_cpu_features().get("avx2"))


def _panel_width(bits: int) -> int:
    return _TILE_VECTORS * native_lanes(bits)


def with_packed_weights(job: Pass) -> Pass:
    """Return the same pass, with every product packed whose columns fill whole panels."""
    if not _suits_processor():
        return job
    memo: dict[Any, Pass] = job.graph.memo
    if PackedProduct not in memo:
        memo[PackedProduct] = _packed(job)
    return memo[PackedProduct]


def _packed(job: Pass) -> Pass:
    steps, packed = [], dict[Value, Tensor]()
    for step in job.graph.steps:
        if isinstance(product := step.operator, Product):
            left, right = step.inputs
            if right in job.constants and _fits(product, job.constants[right]):
                packed[panels := Value(right.size)] = _panels(product, job.constants[right])
                step = Step(PackedProduct(**vars(product)), (left, panels), step.outputs)
        steps.append(step)
    graph = Graph((*job.graph.inputs, *packed), tuple(steps), job.graph.results)
    return replace(job, graph=graph, constants=job.constants | packed)


def _fits(product: Product, weight: Tensor) -> bool:
    rows, columns = (product.sizes[axis] for axis in product.out)
    return rows.extent is Extent.ATOMS and columns.factor % _panel_width(8 * weight.itemsize) == 0


def _panels(product: Product, weight: Tensor) -> Tensor:
    matrix = weight.view(*(product.sizes[axis].factor for axis in product.right))
    matrix = matrix if product.right[0] == product.left[1] else matrix.T
    width = _panel_width(8 * weight.itemsize)
    return matrix.unflatten(1, (-1, width)).transpose(0, 1).contiguous()


@cache
def packed_product(bits: int) -> int:
    """Return the kernel for c = a b, or c += a b, where b is in panels.

    It takes: the next task, the number of tasks, whether to add, the numbers of rows, columns and
    terms, and the addresses of a, b and c. A unit of work is one panel for one block of rows, so
    tasks divide the rows where those are many, and else the panels.
    """
    return compile_source(lambda lanes: _Kernel(bits, lanes).emit(), bits, _panel_width(bits))


class _Kernel(Function):
    def __init__(self, bits: int, lanes: int) -> None:
        super().__init__(bits, lanes)
        self.width = I64(_TILE_VECTORS * lanes)
        words = [self.at(self.arguments, n) for n in range(1, 9)]
        self.n_tasks, adds, self.n_rows, self.n_columns, self.n_terms = words[:5]
        self.adds = self.builder.trunc(adds, ir.IntType(1))
        pointer = self.vectors.scalar.as_pointer()
        self.a, self.b, self.c = (self.builder.inttoptr(word, pointer) for word in words[5:])

    def emit(self) -> str:
        builder, block = self.builder, I64(_BLOCK_ROWS)
        n_panels = builder.udiv(self.n_columns, self.width)
        n_blocks = builder.udiv(self.plus(self.n_rows, _BLOCK_ROWS - 1), block)
        with self.tasks(self.n_tasks) as task:
            first, count = part_of(self, builder.mul(n_blocks, n_panels), task, self.n_tasks, 1)
            with self.range(first, builder.add(first, count)) as unit:
                column = builder.mul(builder.urem(unit, n_panels), self.width)
                top, height = part_of(
                    self, self.n_rows, builder.udiv(unit, n_panels), n_blocks, _TILE_ROWS
                )
                rest = builder.urem(height, I64(_TILE_ROWS))
                end = builder.add(top, builder.sub(height, rest))
                with self.range(top, end, _TILE_ROWS) as row:
                    self._tile(row, column, _TILE_ROWS)
                for n_left in range(1, _TILE_ROWS):
                    with builder.if_then(builder.icmp_unsigned("==", rest, I64(n_left))):
                        self._tile(end, column, n_left)
        builder.ret_void()
        return self.source()

    def _tile(self, top: Any, column: Any, n_rows: int) -> None:
        builder, vectors = self.builder, self.vectors
        rows = [self.plus(top, n) for n in range(n_rows)]
        offsets = [I64(n * vectors.lanes) for n in range(_TILE_VECTORS)]
        lefts = [builder.gep(self.a, [builder.mul(row, self.n_terms)]) for row in rows]
        panel = builder.gep(self.b, [builder.mul(column, self.n_terms)])
        sums = [[self.variable(vectors.constant(0)) for _ in offsets] for _ in rows]

        with self.range(I64(0), self.n_terms) as term:
            start = builder.gep(panel, [builder.mul(term, self.width)])
            rights = [vectors.load(builder.gep(start, [offset])) for offset in offsets]
            for left, slots in zip(lefts, sums, strict=True):
                factor = vectors.broadcast(self.at(left, term))
                for right, slot in zip(rights, slots, strict=True):
                    vectors.add_to(slot, vectors.mul(factor, right))

        for row, slots in zip(rows, sums, strict=True):
            start = builder.gep(self.c, [builder.add(builder.mul(row, self.n_columns), column)])
            for offset, slot in zip(offsets, slots, strict=True):
                target, total = builder.gep(start, [offset]), builder.load(slot)
                with_old = vectors.add(vectors.load(target), total)
                vectors.store(builder.select(self.adds, with_old, total), target)
