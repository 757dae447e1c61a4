"""Arithmetic on SIMD vectors, as LLVM instructions."""

import math
from typing import Any

from llvmlite import ir

I32, I64 = ir.IntType(32), ir.IntType(64)
# Fusing a multiplication with an addition is the only liberty taken with rounding.
_FLAGS = ("contract",)


class Vectors:
    """Emits operations on `lanes` floats of `bits` bits. Methods are named after `Expr.op`."""

    def __init__(self, builder: ir.IRBuilder, bits: int, lanes: int) -> None:
        self.builder, self.bits, self.lanes = builder, bits, lanes
        self.scalar = ir.FloatType() if bits == 32 else ir.DoubleType()
        self.vector = ir.VectorType(self.scalar, lanes)

    def constant(self, value: float) -> Any:
        return ir.Constant(self.vector, [value] * self.lanes)

    def load(self, address: Any) -> Any:
        pointer = self.builder.bitcast(address, self.vector.as_pointer())
        return self.builder.load(pointer, align=self.bits // 8)

    def store(self, value: Any, address: Any) -> None:
        pointer = self.builder.bitcast(address, self.vector.as_pointer())
        self.builder.store(value, pointer, align=self.bits // 8)

    def broadcast(self, scalar: Any) -> Any:
        first = self.builder.insert_element(self.constant(0), scalar, I32(0))
        return self._pick(first, [0] * self.lanes)

    def total(self, value: Any) -> Any:
        """The sum of the lanes, as a scalar."""
        half = self.lanes // 2
        while half:
            low, high = list(range(half)), list(range(half, 2 * half))
            value = self.add(self._pick(value, low), self._pick(value, high))
            half //= 2
        return self.builder.extract_element(value, I32(0))

    def add(self, a: Any, b: Any) -> Any:
        return self.builder.fadd(a, b, flags=_FLAGS)

    def sub(self, a: Any, b: Any) -> Any:
        return self.builder.fsub(a, b, flags=_FLAGS)

    def mul(self, a: Any, b: Any) -> Any:
        return self.builder.fmul(a, b, flags=_FLAGS)

    def rsqrt(self, a: Any) -> Any:
        name = f"llvm.sqrt.v{self.lanes}f{self.bits}"
        module = self.builder.module
        sqrt = module.globals.get(name) or ir.Function(
            module, ir.FunctionType(self.vector, [self.vector]), name
        )
        return self.builder.fdiv(self.constant(1), self.builder.call(sqrt, [a]))

    def sigmoid(self, a: Any) -> Any:
        one = self.constant(1)
        return self.builder.fdiv(one, self.add(one, self._exp(self.builder.fneg(a))))

    def _exp(self, x: Any) -> Any:
        """exp(x) = 2^n exp(r) with |r| <= ln(2) / 2. LLVM's own calls libm lane by lane."""
        builder, constant = self.builder, self.constant
        mantissa, bias, degree = (23, 127, 7) if self.bits == 32 else (52, 1023, 13)
        # The sigmoid has saturated long before; stopping here keeps its products off subnormals.
        for comparison, limit in ((">", constant(50)), ("<", constant(-50))):
            x = builder.select(builder.fcmp_ordered(comparison, x, limit), limit, x)

        # Adding 1.5 * 2^mantissa rounds to an integer and leaves it in the lowest bits.
        rounder = constant(1.5 * 2**mantissa + bias)
        shifted = self.add(self.mul(x, constant(1 / math.log(2))), rounder)
        r = self.sub(x, self.mul(self.sub(shifted, rounder), constant(math.log(2))))
        integers = ir.VectorType(ir.IntType(self.bits), self.lanes)
        exponent = builder.shl(
            builder.bitcast(shifted, integers), integers([mantissa] * self.lanes)
        )

        series = constant(1 / math.factorial(degree))
        for power in reversed(range(degree)):
            series = self.add(self.mul(series, r), constant(1 / math.factorial(power)))
        return self.mul(series, builder.bitcast(exponent, self.vector))

    def _pick(self, value: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(value, value, ir.VectorType(I32, len(lanes))(lanes))
