"""These are the real spherical harmonics of a direction, as polynomials that can be traced."""

import math
from typing import Any

import torch
from numpy.polynomial import legendre
from torch import Tensor


def harmonics(direction: Tensor, degree: int) -> Tensor:
    """Return those of one degree l for unit vectors, (n, 3) -> (n, 2l + 1). Their norm is 1.

    They come in the order m = 0, and then the cosine and the sine of m = 1, 2, ...
    """
    x, y, z = direction.unbind(dim=1)
    columns = [_associated_legendre(z, degree, 0)]
    cosine, sine = x, y  # the real and the imaginary part of (x + iy)^m
    for order in range(1, degree + 1):
        factor = _associated_legendre(z, degree, order)
        columns += [cosine * factor, sine * factor]
        cosine, sine = cosine * x - sine * y, sine * x + cosine * y
    return torch.stack(columns, dim=1)


def _associated_legendre(z: Tensor, degree: int, order: int) -> Any:
    """Return that derivative of the Legendre polynomial, with Schmidt's normalisation."""
    weight = (2 if order else 1) * math.factorial(degree - order) / math.factorial(degree + order)
    derivative = legendre.leg2poly(legendre.legder([0] * degree + [1], order))
    # Its powers are all even or all odd. Written so, a pair and its reverse share the work.
    total, *lower = (math.sqrt(weight) * derivative[::-2]).tolist()
    for coefficient in lower:
        total = z.square() * total + coefficient
    return z * total if (degree - order) % 2 else total
