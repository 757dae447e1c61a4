"""This writes arithmetic on SIMD vectors as LLVM instructions."""

import math
from itertools import zip_longest
from typing import Any

from llvmlite import ir

I32, I64 = ir.IntType(32), ir.IntType(64)
# Fusing a multiplication with an addition is the only liberty taken with rounding.
_FLAGS = ("contract",)


class Vectors:
    """This emits operations on `lanes` floats of `bits` bits. Each `Expr.op` has a method."""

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

    def add_to(self, address: Any, value: Any) -> None:
        self.store(self.add(self.load(address), value), address)

    def broadcast(self, scalar: Any) -> Any:
        first = self.builder.insert_element(self.constant(0), scalar, I32(0))
        return self._pick([0] * self.lanes, first, first)

    def totals(self, values: list[Any]) -> Any:
        """Return a vector with the sum of the lanes of each of up to `lanes` values.

        Each round folds two values into one, which keeps half of the lanes for each.
        """
        n_values, half = len(values), self.lanes // 2
        while half:
            blocks = (divmod(lane, half) for lane in range(self.lanes))
            low = [n % 2 * self.lanes + n // 2 * 2 * half + place for n, place in blocks]
            high = [lane + half for lane in low]
            twos = zip_longest(values[:half], values[half:], fillvalue=self.vector(ir.Undefined))
            values = [self.add(self._pick(low, *two), self._pick(high, *two)) for two in twos]
            half //= 2
        return self._pick(list(range(n_values)), values[0], values[0])

    def add(self, a: Any, b: Any) -> Any:
        return self.builder.fadd(a, b, flags=_FLAGS)

    def sub(self, a: Any, b: Any) -> Any:
        return self.builder.fsub(a, b, flags=_FLAGS)

    def mul(self, a: Any, b: Any) -> Any:
        return self.builder.fmul(a, b, flags=_FLAGS)

    def neg(self, a: Any) -> Any:
        return self.builder.fneg(a)

    def select(self, test: Any, if_positive: Any, otherwise: Any) -> Any:
        is_positive = self.builder.fcmp_ordered(">", test, self.constant(0))
        return self.builder.select(is_positive, if_positive, otherwise)

    def reciprocal(self, a: Any) -> Any:
        return self.builder.fdiv(self.constant(1), a)

    def sqrt(self, a: Any) -> Any:
        name, module = f"llvm.sqrt.v{self.lanes}f{self.bits}", self.builder.module
        signature = ir.FunctionType(self.vector, [self.vector])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.builder.call(function, [a])

    # LLVM's own exp, sin and cos would call the C library lane by lane.

    def sigmoid(self, a: Any) -> Any:
        # It has saturated long before 50, and stopping there keeps its products off subnormals.
        return self.reciprocal(self.add(self.constant(1), self._exp(self.neg(a), limit=50)))

    def exp(self, a: Any) -> Any:
        """It saturates just short of the smallest and the largest normal numbers."""
        return self._exp(a, limit=87 if self.bits == 32 else 708)

    def sin(self, a: Any) -> Any:
        return self._sine(a, half_turns=0)

    def cos(self, a: Any) -> Any:
        return self._sine(a, half_turns=0.5)

    def _exp(self, x: Any, limit: float) -> Any:
        """Use exp(x) = 2^n exp(r), where n is an integer and |r| <= ln(2) / 2."""
        builder, constant = self.builder, self.constant
        for comparison, bound in ((">", constant(limit)), ("<", constant(-limit))):
            x = builder.select(builder.fcmp_ordered(comparison, x, bound), bound, x)
        mantissa, bias, degree = (23, 127, 7) if self.bits == 32 else (52, 1023, 13)
        n, bits = self._nearest_integer(self.mul(x, constant(1 / math.log(2))), plus=bias)
        r = self.sub(x, self.mul(n, constant(math.log(2))))
        power = builder.bitcast(builder.shl(bits, bits.type([mantissa] * self.lanes)), self.vector)
        series = self._polynomial(r, [1 / math.factorial(k) for k in range(degree + 1)])
        return self.mul(series, power)

    def _sine(self, x: Any, half_turns: float) -> Any:
        """Use sin(x + pi half_turns) = (-1)^n sin(r), where n is an integer and |r| <= pi / 2."""
        builder, constant = self.builder, self.constant
        turned = self.add(self.mul(x, constant(1 / math.pi)), constant(half_turns))
        n, bits = self._nearest_integer(turned)
        r = self.sub(x, self.mul(self.sub(n, constant(half_turns)), constant(math.pi)))
        n_terms = 7 if self.bits == 32 else 11
        coefficients = [(-1) ** k / math.factorial(2 * k + 1) for k in range(n_terms)]
        sine = self.mul(r, self._polynomial(self.mul(r, r), coefficients))
        sign = builder.shl(bits, bits.type([self.bits - 1] * self.lanes))
        return builder.bitcast(builder.xor(builder.bitcast(sine, bits.type), sign), self.vector)

    def _nearest_integer(self, x: Any, plus: int = 0) -> tuple[Any, Any]:
        """Return the nearest integer as a float, and as integers whose low bits are it + `plus`."""
        # Adding 1.5 * 2^mantissa rounds to an integer and leaves that in the lowest bits.
        rounder = self.constant(1.5 * 2 ** (23 if self.bits == 32 else 52) + plus)
        shifted = self.add(x, rounder)
        integers = ir.VectorType(ir.IntType(self.bits), self.lanes)
        return self.sub(shifted, rounder), self.builder.bitcast(shifted, integers)

    def _polynomial(self, x: Any, coefficients: list[float]) -> Any:
        total = self.constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.add(self.mul(total, x), self.constant(coefficient))
        return total

    def _pick(self, lanes: list[int], first: Any, second: Any) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))
