"""An expression is a formula for one number. This builds expressions and differentiates them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any


class Expr:
    """This is a node of a formula. Equal formulas are one object, so each is computed once.

    Signs are moved outwards as a formula is built. What differs only in sign between a pair and
    its reverse is then computed once too.

    Attributes:
        op: "load", "constant", "add", "sub", "mul", "neg", "select", or a name in `FUNCTIONS`.
        args: for a load, the number of an input and a position in it; for a constant, its value;
            otherwise the operands.
    """

    __slots__ = ("args", "op")

    def __init__(self, op: str, args: tuple[Any, ...]) -> None:
        self.op = op
        self.args = args

    def __neg__(self) -> Expr:
        if self.op == "constant":
            return constant(-self.args[0])
        return self.args[0] if self.op == "neg" else node("neg", self)

    def __add__(self, other: Expr | float) -> Expr:
        other = constant(other)
        if self is ZERO:
            return other
        if other is ZERO:
            return self
        if self.op == "neg":
            return -(-self - other)
        return node("sub", self, -other) if other.op == "neg" else node("add", self, other)

    def __sub__(self, other: Expr | float) -> Expr:
        return self + -constant(other)

    def __mul__(self, other: Expr | float) -> Expr:
        other = constant(other)
        if self is ZERO or other is ZERO:
            return ZERO
        if self is ONE:
            return other
        if other is ONE:
            return self
        if self.op == "neg":
            return -(-self * other)
        return -(self * -other) if other.op == "neg" else node("mul", self, other)


@cache
def node(op: str, *args: Any) -> Expr:
    """Return the one node with this operation and these arguments."""
    return Expr(op, args)


def constant(value: Expr | float) -> Expr:
    """Return a number as an expression. An expression is returned as it is."""
    return value if isinstance(value, Expr) else node("constant", float(value))


ZERO = constant(0)
ONE = constant(1)

# For each function y = f(x), this gives the derivative from x and y.
FUNCTIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "reciprocal": lambda x, y: -(y * y),
    "sqrt": lambda x, y: node("reciprocal", y) * 0.5,
    "exp": lambda x, y: y,
    "sigmoid": lambda x, y: y * (ONE - y),
    "sin": lambda x, y: node("cos", x),
    "cos": lambda x, y: -node("sin", x),
}


def select(test: Expr, if_positive: Expr, otherwise: Expr) -> Expr:
    """Return the formula that is `if_positive` where `test` is above 0, and else `otherwise`."""
    if if_positive is otherwise:
        return otherwise
    return node("select", test, if_positive, otherwise)


def in_order(roots: Iterable[Expr]) -> list[Expr]:
    """Return every node that `roots` depend on, each after its arguments."""
    seen: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in seen:
            for arg in expr.args:
                if isinstance(arg, Expr):
                    visit(arg)
            seen[expr] = None

    for root in roots:
        visit(root)
    return list(seen)


def loads_in(roots: Iterable[Expr]) -> list[Expr]:
    """Return the loads that `roots` depend on, in the order of their first use."""
    return [expr for expr in in_order(roots) if expr.op == "load"]


def replace_loads(roots: Iterable[Expr], replacement: Callable[[int, int], Expr]) -> list[Expr]:
    """Return `roots` with `replacement(input, position)` in place of each load."""
    roots = list(roots)
    new: dict[Expr, Expr] = {}
    for expr in in_order(roots):
        if expr.op == "load":
            new[expr] = replacement(*expr.args)
        elif expr.op == "constant":
            new[expr] = expr
        else:
            new[expr] = node(expr.op, *(new[arg] for arg in expr.args))
    return [new[root] for root in roots]


def gradients(seeds: list[tuple[Expr, Expr]]) -> dict[Expr, Expr]:
    """Return the reverse-mode derivative by every node, given results and their cotangents."""
    total: dict[Expr, Expr] = {}

    def add(expr: Expr, term: Expr) -> None:
        total[expr] = total.get(expr, ZERO) + term

    for result, cotangent in seeds:
        add(result, cotangent)
    for expr in reversed(in_order(result for result, _ in seeds)):
        grad = total.get(expr, ZERO)
        match expr.op, expr.args:
            case "add", (a, b):
                add(a, grad)
                add(b, grad)
            case "sub", (a, b):
                add(a, grad)
                add(b, -grad)
            case "mul", (a, b):
                add(a, grad * b)
                add(b, grad * a)
            case "neg", (a,):
                add(a, -grad)
            case "select", (test, a, b):
                add(a, select(test, grad, ZERO))
                add(b, select(test, ZERO, grad))
            case name, (a,) if name in FUNCTIONS:
                add(a, grad * FUNCTIONS[name](a, expr))
    return total
