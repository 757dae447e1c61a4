"""All that a layer needs of a pair and its reverse, by two programs of one channel.

They state the local frame of `representation/frame.py` again. In torch it is fifty small operators,
which for one molecule take as long as the layers.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from .expression import ZERO, Expr, dot
from .formulas import Values
from .program import Operand, Output, Place, Program, trace
from .spline import row_weights

_VECTOR, _NUMBER = Operand(Place.PAIR, 3), Operand(Place.PAIR, 1)
_SUMS = Operand(Place.ENDS, 4, span=2)  # of an atom's weighted pair vectors, and of the weights


class Recipe(NamedTuple):
    chiral: bool
    span: int  # how many table rows a pair weighs
    density: float  # of a spline's rows; 0 if the basis itself gives the weights

    def __call__(self, run: Callable[..., Any], r_ij: Any, envelope: Any, radial: Any) -> Any:
        """The weights, then both directions' frames. `radial` is the first row or the basis."""
        [sums] = run(_centroid_sums(), r_ij, envelope)
        [geometry] = run(_geometry(self), r_ij, envelope, radial, sums)
        return geometry


@cache
def _centroid_sums() -> Program:
    def formula(r: Values, envelope: Values) -> list[Output]:
        weighted = [envelope[0] * each for each in r]
        return [Output(_SUMS, (*weighted, *envelope, *_negative(weighted), *envelope))]

    return trace(formula, _VECTOR, _NUMBER)


@cache
def _geometry(recipe: Recipe) -> Program:
    def formula(r: Values, envelope: Values, radial: Values, sums: Values) -> list[Output]:
        inverse = (square := dot(r, r)).rsqrt()
        if recipe.density:
            radial = row_weights(square * inverse, radial[0], recipe.density)
        terms = [envelope[0] * each for each in radial]
        for r_ij, (*weighted, weight) in ((r, sums[:4]), (_negative(r), sums[4:])):
            root = (weight + 1).rsqrt()
            lever = _negative([each * (root * root) for each in weighted])
            d, t = _negative([each * inverse for each in r_ij]), _cross(lever, r_ij)
            vectors = [d, t, _cross(d, t)] if recipe.chiral else [d, _cross(d, t)]
            terms += [vector[axis] for axis in range(3) for vector in vectors]
        return [Output(Operand(Place.PAIR, len(terms)), tuple(terms))]

    radial = _NUMBER if recipe.density else Operand(Place.PAIR, recipe.span)
    return trace(formula, _VECTOR, _NUMBER, radial, _SUMS)


def _negative(vector: Values) -> list[Expr]:
    return [ZERO - each for each in vector]


def _cross(a: Values, b: Values) -> list[Expr]:
    return [a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)]
