"""Every kernel is an LLVM function called `kernel`, which takes one array of 64-bit words."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from .vectors import I64, Vectors


class Function:
    """This is such a function while it is being written."""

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

    def place(self, array: Any, index: Any) -> Any:
        return self.builder.gep(array, [I64(index) if isinstance(index, int) else index])

    def at(self, array: Any, index: Any) -> Any:
        return self.builder.load(self.place(array, index))

    def plus(self, value: Any, number: Any) -> Any:
        return self.builder.add(value, I64(number) if isinstance(number, int) else number)

    def array(self, kind: Any, length: int) -> Any:
        """Return the address of a new array on the stack."""
        with self.builder.goto_entry_block():
            return self.builder.alloca(kind, length)

    def variable(self, value: Any) -> Any:
        """Return the address of a new variable, which holds `value` from here on."""
        slot = self.array(value.type, 1)
        self.builder.store(value, slot)
        return slot

    def call(self, address: Any, *arguments: Any, returns: Any = None) -> Any:
        signature = ir.FunctionType(returns or ir.VoidType(), [each.type for each in arguments])
        return self.builder.call(self.builder.inttoptr(address, signature.as_pointer()), arguments)

    @contextmanager
    def tasks(self, n_tasks: Any) -> Iterator[Any]:
        """Loop over the tasks that this thread claims, by counting up the first argument."""
        builder = self.builder
        head = builder.append_basic_block()
        builder.branch(head)
        builder.position_at_end(head)
        task = builder.atomic_rmw("add", self.arguments, I64(1), "monotonic")
        with builder.if_then(builder.icmp_signed("<", task, n_tasks)):
            yield task
            builder.branch(head)

    @contextmanager
    def until_zero(self, counter: Any) -> Iterator[None]:
        """Loop until other threads have brought the word at that address to zero."""
        builder = self.builder
        head = builder.append_basic_block()
        builder.branch(head)
        builder.position_at_end(head)
        count = builder.load_atomic(counter, "acquire", 8)
        with builder.if_then(builder.icmp_signed("!=", count, I64(0))):
            yield
            builder.branch(head)

    @contextmanager
    def range(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Any]:
        builder = self.builder
        before, head = builder.block, builder.append_basic_block()
        builder.branch(head)
        builder.position_at_end(head)
        index = builder.phi(I64)
        index.add_incoming(start, before)
        with builder.if_then(builder.icmp_signed("<", index, stop)):
            yield index
            index.add_incoming(self.plus(index, step), builder.block)
            builder.branch(head)
