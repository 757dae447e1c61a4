"""A graph needs these routines beside its programs' kernels. They are called in the same way.

Products are those of BLAS, one call for each task's part of the result.
"""

from functools import cache
from typing import Any

from llvmlite import ir

from .function import Function
from .jit import compile_source
from .vectors import I32, I64, Vectors

_CACHE_LINE = 16  # values; tasks divide columns and flat arrays at multiples of it


@cache
def runner() -> int:
    """Return the function that runs rows of a plan's table, on any number of threads.

    It takes the address of the rows, the number of their words, the length of one, and the
    addresses of `threads.give_way` and `threads.set_blas_threads`. A row holds a kernel, the number
    of threads that are in it, and its arguments. A thread leaves a kernel only when all tasks are
    claimed, so once none is left in it, they are all done.
    """
    code = Function(32, 1)
    builder = code.builder
    address, n_words, stride, give_way, set_threads = (code.at(code.arguments, n) for n in range(5))
    table = builder.inttoptr(address, I64.as_pointer())
    has_mkl, before = builder.icmp_unsigned("!=", set_threads, I64(0)), builder.alloca(I32)
    with builder.if_then(has_mkl):
        builder.store(code.call(set_threads, I32(1), returns=I32), before)
    with code.range(I64(0), n_words, stride) as row:
        n_busy, arguments = (builder.gep(table, [code.plus(row, n)]) for n in (1, 2))
        builder.atomic_rmw("add", n_busy, I64(1), "seq_cst")
        builder.fence("seq_cst")  # Others must see this thread before they see its claim.
        code.call(code.at(table, row), arguments)
        builder.fence("seq_cst")
        builder.atomic_rmw("sub", n_busy, I64(1), "seq_cst")
        with code.until_zero(n_busy):
            code.call(give_way, returns=I32)
    with builder.if_then(has_mkl):
        code.call(set_threads, builder.load(before), returns=I32)
    builder.ret_void()
    return compile_source(lambda _: code.source(), 32, 1)


@cache
def product(bits: int) -> int:
    """Return the kernel for c = a b, or c += a b, in row-major order.

    It takes: the next task, the number of tasks, into how many parts they cut the columns,
    the address of BLAS's gemm, whether a and b are stored transposed, whether to add, the numbers
    of rows, columns and terms, and the addresses of a, b and c.
    """
    code = Function(bits, 1)
    builder, scalar = code.builder, code.vectors.scalar
    words = [code.at(code.arguments, n) for n in range(1, 13)]
    n_tasks, n_across, gemm, *flags, m, n, k = words[:9]
    a_turned, b_turned, adds = (builder.trunc(flag, ir.IntType(1)) for flag in flags)
    a, b, c = (builder.inttoptr(word, scalar.as_pointer()) for word in words[9:])

    def reference(value: Any) -> Any:
        """Fortran takes everything by reference, and has 32-bit integers."""
        return code.variable(builder.trunc(value, I32) if value.type == I64 else value)

    def letter(turned: Any) -> Any:
        return reference(builder.select(turned, *(ir.IntType(8)(ord(each)) for each in "TN")))

    with code.tasks(n_tasks) as task:
        n_down = builder.udiv(n_tasks, n_across)
        row, n_rows = part_of(code, m, builder.udiv(task, n_across), n_down, 1)
        column, n_columns = part_of(code, n, builder.urem(task, n_across), n_across, _CACHE_LINE)
        # To column-major BLAS, this is the transposed product.
        code.call(
            gemm,
            *map(letter, (b_turned, a_turned)),
            *map(reference, (n_columns, n_rows, k, scalar(1))),
            builder.gep(b, [builder.select(b_turned, builder.mul(column, k), column)]),
            reference(builder.select(b_turned, k, n)),
            builder.gep(a, [builder.select(a_turned, row, builder.mul(row, k))]),
            reference(builder.select(a_turned, m, k)),
            reference(builder.uitofp(adds, scalar)),
            builder.gep(c, [builder.add(builder.mul(row, n), column)]),
            reference(n),
        )
    builder.ret_void()
    return compile_source(lambda _: code.source(), bits, 1)


@cache
def total(bits: int) -> int:
    """Return the kernel that sets `out` to the sum of consecutive arrays, or adds that to it.

    It takes: the next task, the number of tasks, whether to add, the number of arrays, their
    size, and the addresses of the first and of out.
    """
    return compile_source(lambda lanes: _total(bits, lanes), bits, _CACHE_LINE)


def _total(bits: int, lanes: int) -> str:
    code = Function(bits, lanes)
    builder = code.builder
    n_tasks, adds, n_arrays, size, *addresses = (code.at(code.arguments, n) for n in range(1, 7))
    source, out = (builder.inttoptr(word, code.vectors.scalar.as_pointer()) for word in addresses)
    kinds = [(v, builder.alloca(v.vector)) for v in (code.vectors, Vectors(builder, bits, 1))]
    with code.tasks(n_tasks) as task:
        start, count = part_of(code, size, task, n_tasks, _CACHE_LINE)
        for vectors, slot in kinds:  # whole vectors, then the rest
            whole = builder.and_(count, I64(-vectors.lanes))
            stop = builder.add(start, whole)
            with code.range(start, stop, vectors.lanes) as index:
                target = builder.gep(out, [index])
                builder.store(vectors.constant(0), slot)
                with builder.if_then(builder.trunc(adds, ir.IntType(1))):
                    builder.store(vectors.load(target), slot)
                with code.range(index, builder.mul(n_arrays, size), size) as place:
                    term = vectors.load(builder.gep(source, [place]))
                    builder.store(vectors.add(builder.load(slot), term), slot)
                vectors.store(builder.load(slot), target)
            start, count = stop, builder.sub(count, whole)
    builder.ret_void()
    return code.source()


def part_of(code: Function, size: Any, part: Any, n_parts: Any, unit: int) -> tuple[Any, Any]:
    """Return where that part of `size` begins, at a multiple of `unit`, and how long it is."""
    builder = code.builder
    n_units = builder.udiv(code.plus(size, unit - 1), I64(unit))

    def edge(number: Any) -> Any:
        place = builder.mul(builder.udiv(builder.mul(n_units, number), n_parts), I64(unit))
        return builder.select(builder.icmp_unsigned("<", place, size), place, size)

    start = edge(part)
    return start, builder.sub(edge(code.plus(part, 1)), start)
