"""The frame of a kernel in LLVM: a function `kernel` of one array of 64-bit words."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from .vectors import I64, Vectors


class Function:
    def __init__(self, bits: int, lanes: int) -> None:
        signature = ir.FunctionType(ir.VoidType(), [I64.as_pointer()])
        function = ir.Function(ir.Module(), signature, "kernel")
        function.attributes.add("nounwind")
        function.attributes.alignstack = 64  # or spilled vectors may straddle cache lines
        self.arguments = function.args[0]
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.vectors = Vectors(self.builder, bits, lanes)

    def source(self) -> str:
        return str(self.builder.module)

    def at(self, array: Any, index: Any) -> Any:
        index = I64(index) if isinstance(index, int) else index
        return self.builder.load(self.builder.gep(array, [index]))

    @contextmanager
    def range(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        builder = self.builder
        before, head = builder.block, builder.append_basic_block()
        builder.branch(head)
        builder.position_at_end(head)
        index = builder.phi(I64)
        index.add_incoming(start, before)
        with builder.if_then(builder.icmp_signed("<", index, stop)):
            yield index
            index.add_incoming(builder.add(index, I64(step)), builder.block)
            builder.branch(head)
