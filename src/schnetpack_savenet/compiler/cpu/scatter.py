"""This is the kernel of `sparse`: out[rows[k]] += weights[k] * x[columns[k]], on rows of channels.

Its `arguments` are 64-bit words: the number of terms; the addresses of rows, columns and weights;
and for x and then out, the address and the number of values from one row to the next.
"""

from functools import cache

from .function import Function
from .jit import compile_source
from .vectors import I64


@cache
def scatter_kernel(bits: int, n_channels: int) -> int:
    return compile_source(lambda lanes: _generate(bits, lanes, n_channels), bits, n_channels)


def _generate(bits: int, lanes: int, n_channels: int) -> str:
    code = Function(bits, lanes)
    builder, vectors = code.builder, code.vectors
    n_terms, *words = (code.at(code.arguments, n) for n in range(8))
    rows, columns = (builder.inttoptr(word, I64.as_pointer()) for word in words[:2])
    weights, x, out = (builder.inttoptr(words[n], vectors.scalar.as_pointer()) for n in (2, 3, 5))
    with code.range(I64(0), n_terms) as term:
        weight = vectors.broadcast(code.at(weights, term))
        source = builder.gep(x, [builder.mul(code.at(columns, term), words[4])])
        target = builder.gep(out, [builder.mul(code.at(rows, term), words[6])])
        for channel in range(0, n_channels, lanes):
            value, total = (builder.gep(row, [I64(channel)]) for row in (source, target))
            vectors.add_to(total, vectors.mul(weight, vectors.load(value)))
    builder.ret_void()
    return code.source()
