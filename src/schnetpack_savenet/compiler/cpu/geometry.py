"""These kernels lead from positions to pair vectors, and from their gradients back to forces.

They compute in float64, so a large cell is as accurate as a small one. `bits` is the precision of
the pair vectors. Their arguments begin with the next task and the number of tasks.
"""

from functools import cache
from typing import Any

from llvmlite import ir

from .function import Function
from .jit import compile_source
from .routines import part_of
from .vectors import I64

F64 = ir.DoubleType()
VOIGT = (0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)


class _Code(Function):
    """This is a kernel on the rows of arrays."""

    def arrays(self, first: int, *kinds: Any) -> list[Any]:
        """Return consecutive arguments as pointers to these types."""
        words = (self.at(self.arguments, first + n) for n in range(len(kinds)))
        pointers = zip(words, kinds, strict=True)
        return [self.builder.inttoptr(word, kind.as_pointer()) for word, kind in pointers]

    def places(self, array: Any, row: Any, width: int) -> list[Any]:
        start = self.builder.gep(array, [self.builder.mul(row, I64(width))])
        return [self.builder.gep(start, [I64(column)]) for column in range(width)]

    def row(self, array: Any, row: Any, width: int) -> list[Any]:
        return [self.builder.load(place) for place in self.places(array, row, width)]

    def add_to_row(self, array: Any, row: Any, values: list[Any]) -> None:
        for place, value in zip(self.places(array, row, len(values)), values, strict=True):
            self.builder.store(self.builder.fadd(self.builder.load(place), value), place)

    def dot(self, a: list[Any], b: list[Any]) -> Any:
        x, y, z = map(self.builder.fmul, a, b)
        return self.builder.fadd(self.builder.fadd(x, y), z)

    def smaller(self, a: Any, b: Any) -> Any:
        """Return the smaller number, which is `b` if `a` is NaN."""
        return self.builder.select(self.builder.fcmp_ordered("<", a, b), a, b)

    def compiled(self) -> int:
        self.builder.ret_void()
        return compile_source(lambda _: self.source(), self.vectors.bits, 1)


@cache
def pair_vectors(bits: int) -> int:
    """Return the kernel that computes each pair's vector, and its first row in a table.

    It takes the number of pairs, and the addresses of: the records, whose third column gets the
    row, or -1 past the cutoff; the shifts; each atom's structure; the positions; the cells; the
    cutoff, the rows per unit length and the last first row; and for the results, the vectors, the
    rows as floats, and each task's shortest distance.
    """
    code = _Code(bits, 1)
    builder, real = code.builder, code.vectors.scalar
    n_tasks, n_pairs = (code.at(code.arguments, n) for n in (1, 2))
    records, shifts, structures, positions, cells, limits = code.arrays(
        3, I64, F64, I64, F64, F64, F64
    )
    vectors, rows, shortest = code.arrays(9, real, real, F64)
    cutoff, density, last_row = code.row(limits, I64(0), 3)
    root = builder.module.declare_intrinsic("llvm.sqrt", [F64])
    least = builder.alloca(F64)

    with code.tasks(n_tasks) as task:
        first, count = part_of(code, n_pairs, task, n_tasks, 1)
        builder.store(cutoff, least)
        with code.range(first, builder.add(first, count)) as pair:
            i, j, _ = code.row(records, pair, 3)
            shift, cell = code.row(shifts, pair, 3), code.row(cells, code.at(structures, i), 9)
            direct = map(builder.fsub, code.row(positions, j, 3), code.row(positions, i, 3))
            vector = [builder.fadd(x, code.dot(shift, cell[k::3])) for k, x in enumerate(direct)]
            for place, value in zip(code.places(vectors, pair, 3), vector, strict=True):
                builder.store(builder.fptrunc(value, real), place)

            distance = builder.call(root, [code.dot(vector, vector)])
            builder.store(code.smaller(distance, builder.load(least)), least)
            row = builder.fptosi(code.smaller(builder.fmul(distance, density), last_row), I64)
            builder.store(builder.sitofp(row, real), builder.gep(rows, [pair]))
            is_far = builder.fcmp_ordered(">=", distance, cutoff)
            builder.store(builder.select(is_far, I64(-1), row), code.places(records, pair, 3)[2])
        builder.store(builder.load(least), builder.gep(shortest, [task]))
    return code.compiled()


@cache
def forces_and_virials(bits: int) -> int:
    """Return the kernel that adds up the gradients by the pair vectors, in a single task.

    It takes the number of pairs, and the addresses of: the records; the vectors; their gradients;
    for each atom, the row that gets its half of a pair's virial; the forces; and the virials, which
    have six components in Voigt's order. It adds to the last two.
    """
    code = _Code(bits, 1)
    builder, real = code.builder, code.vectors.scalar
    n_tasks, n_pairs = (code.at(code.arguments, n) for n in (1, 2))
    records, vectors, gradients, owners, forces, virials = code.arrays(
        3, I64, real, real, I64, F64, F64
    )
    with code.tasks(n_tasks), code.range(I64(0), n_pairs) as pair:
        i, j, _ = code.row(records, pair, 3)
        r = [builder.fpext(each, F64) for each in code.row(vectors, pair, 3)]
        g = [builder.fpext(each, F64) for each in code.row(gradients, pair, 3)]
        code.add_to_row(forces, i, g)
        code.add_to_row(forces, j, [builder.fneg(each) for each in g])
        sums = [builder.fadd(builder.fmul(r[a], g[b]), builder.fmul(r[b], g[a])) for a, b in VOIGT]
        halves = [builder.fmul(each, F64(0.25)) for each in sums]
        for atom in (i, j):
            code.add_to_row(virials, code.at(owners, atom), halves)
    return code.compiled()
