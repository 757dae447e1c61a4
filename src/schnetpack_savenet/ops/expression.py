"""Scalar formulas as graphs, and their derivatives."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any


class Expr:
    """A node of a formula. Equal formulas are the same object, so shared terms are computed once.

    `op` is "load" (args: input number, component), "constant" (args: the value), or one of
    "add", "sub", "mul", "rsqrt" and "sigmoid" (args: other nodes).
    """

    __slots__ = ("args", "op")

    def __init__(self, op: str, args: tuple[Any, ...]) -> None:
        self.op = op
        self.args = args

    def __add__(self, other: Expr | float) -> Expr:
        other = constant(other)
        if self is ZERO or other is ZERO:
            return other if self is ZERO else self
        return node("add", self, other)

    def __sub__(self, other: Expr | float) -> Expr:
        return node("sub", self, constant(other))

    def __mul__(self, other: Expr | float) -> Expr:
        other = constant(other)
        if self is ZERO or other is ZERO:
            return ZERO
        return self if other is ONE else node("mul", self, other)

    def rsqrt(self) -> Expr:
        return node("rsqrt", self)

    def sigmoid(self) -> Expr:
        return node("sigmoid", self)


@cache
def node(op: str, *args: Any) -> Expr:
    return Expr(op, args)


def constant(value: Expr | float) -> Expr:
    return value if isinstance(value, Expr) else node("constant", float(value))


ZERO = constant(0)
ONE = constant(1)


def dot(left: Iterable[Expr], right: Iterable[Expr]) -> Expr:
    return sum((a * b for a, b in zip(left, right, strict=True)), ZERO)


def in_order(roots: Iterable[Expr]) -> list[Expr]:
    """Every node that `roots` depend on, each after its arguments."""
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


def gradients(seeds: list[tuple[Expr, Expr]]) -> dict[Expr, Expr]:
    """Reverse-mode derivatives by every node, given pairs of a result and its cotangent."""
    total: dict[Expr, Expr] = {}

    def add(expr: Expr, term: Expr) -> None:
        total[expr] = total.get(expr, ZERO) + term

    for result, cotangent in seeds:
        add(result, cotangent)
    for expr in reversed(in_order(result for result, _ in seeds)):
        grad = total[expr]
        match expr.op, expr.args:
            case "add", (a, b):
                add(a, grad)
                add(b, grad)
            case "sub", (a, b):
                add(a, grad)
                add(b, ZERO - grad)
            case "mul", (a, b):
                add(a, grad * b)
                add(b, grad * a)
            case "rsqrt", (a,):
                add(a, grad * (expr * expr * expr * -0.5))
            case "sigmoid", (a,):
                add(a, grad * (expr * (ONE - expr)))
    return total
