"""Dividing a large pair program into several sweeps over the pairs.

The message's gradient in one sweep outgrows the registers and the first-level cache. Its terms
share no arithmetic, and two sweeps take a fifth less time than one (AMD Zen 3).
"""

from collections import Counter
from dataclasses import dataclass, replace

from ..expression import ZERO, Expr, in_order
from ..program import Program

_VALUES_PER_SWEEP = 20  # written per pair and channel


@dataclass
class _Group:
    nodes: set[Expr]  # what its addends compute
    addends: dict[tuple[int, int], Expr]  # by output and component

    def absorb(self, other: "_Group") -> None:
        self.nodes |= other.nodes
        for place, addend in other.addends.items():
            self.addends[place] = self.addends.get(place, ZERO) + addend


def sweeps(program: Program) -> list[Program]:
    """Programs with the same inputs and outputs, whose terms add up to those of `program`."""
    if program.over_atoms:
        return [program]
    merged: list[_Group] = []
    for group in sorted(_independent(program), key=lambda group: -len(group.addends)):
        fitting = [
            each for each in merged if len(each.addends | group.addends) <= _VALUES_PER_SWEEP
        ]
        if fitting:
            min(fitting, key=lambda each: len(each.addends)).absorb(group)
        else:
            merged.append(group)
    return [_restricted(program, group) for group in merged]


def _independent(program: Program) -> list[_Group]:
    """The addends of all terms, grouped so that no two groups compute the same thing."""
    terms = [term for output in program.outputs for term in output.terms]
    uses = Counter([*terms, *(arg for expr in in_order(terms) for arg in expr.args)])

    def addends(expr: Expr) -> list[Expr]:
        if expr.op == "add" and uses[expr] == 1:
            return [addend for arg in expr.args for addend in addends(arg)]
        return [] if expr is ZERO else [expr]

    groups: list[_Group] = []
    for number, output in enumerate(program.outputs):
        for component, term in enumerate(output.terms):
            for addend in addends(term):
                nodes = {e for e in in_order([addend]) if e.op not in ("load", "constant")}
                new = _Group(nodes, {(number, component): addend})
                related = [group for group in groups if group.nodes & nodes] or [new]
                for other in related[1:] + ([] if related[0] is new else [new]):
                    related[0].absorb(other)
                groups = [g for g in groups if all(g is not r for r in related)] + related[:1]
    return groups


def _restricted(program: Program, group: _Group) -> Program:
    outputs = tuple(
        replace(out, terms=tuple(group.addends.get((n, c), ZERO) for c in range(len(out.terms))))
        for n, out in enumerate(program.outputs)
    )
    return Program(program.inputs, outputs)
