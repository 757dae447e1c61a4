"""A radial basis as a quintic spline, so that a filter is a sum of 6 table rows, not of n_rbf."""

import copy
import math
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from .autograd import run
from .expression import ZERO, Expr
from .program import Operand, Output, Place, Program, trace

SPAN = 6
# Of values and slopes, relative to the basis: well under the 1e-5 that results must keep.
_TOLERANCE = 1.5e-6
_INTERVAL_COUNTS = (64, 96, 128, 160, 192, 256, 384, 512)

# _POLYNOMIALS[p, k] is the coefficient of t^p in the k-th of the uniform B-splines that are
# non-zero on an interval, with t running from 0 to 1 across it.
_POLYNOMIALS = [
    [
        sum(
            (-1) ** m * math.comb(SPAN, m) * math.comb(SPAN - 1, p) * shift ** (SPAN - 1 - p)
            for m, shift in enumerate(range(SPAN - 1 - k, -1, -1))
        )
        / math.factorial(SPAN - 1)
        for k in range(SPAN)
    ]
    for p in range(SPAN)
]


def row_weights(distance: Expr, row: Expr, density: float) -> list[Expr]:
    t, weights = distance * density - row, [ZERO] * SPAN
    for coefficients in reversed(_POLYNOMIALS):
        weights = [t * weight + c for weight, c in zip(weights, coefficients, strict=True)]
    return weights


@cache
def _weights(density: float) -> Program:
    def formula(distance: list[Expr], row: list[Expr], envelope: list[Expr]) -> list[Output]:
        weights = row_weights(distance[0], row[0], density)
        return [Output(Operand(Place.ATOM, SPAN), tuple(envelope[0] * w for w in weights))]

    return trace(formula, *[Operand(Place.ATOM, 1)] * 3)


def density_of(cutoff: float, n_intervals: int) -> float:
    return float(np.float32(n_intervals / cutoff))  # the same number in either precision


def first_rows(distances: Tensor, cutoff: float, n_intervals: int) -> Tensor:
    """Of the table, as floating-point numbers."""
    scaled = distances.detach() * density_of(cutoff, n_intervals)
    return scaled.nan_to_num_().floor_().clamp_(0, n_intervals - 1)


def locate(
    distances: Tensor, envelope: Tensor, cutoff: float, n_intervals: int, backend: ModuleType
) -> tuple[Tensor, Tensor]:
    """Each distance's first table row (n,), and the weights (n, SPAN) of the rows from there,
    multiplied by `envelope`.
    """
    program, distances = _weights(density_of(cutoff, n_intervals)), distances.clamp(max=cutoff)
    row = first_rows(distances, cutoff, n_intervals)
    loop, shape = backend.over_atoms(len(row), 1), (len(row), SPAN)
    return row.long(), run(program, loop, [shape], distances, row, envelope)[0]


@dataclass(frozen=True)
class Spline:
    n_intervals: int
    coefficients: Tensor  # (n_intervals + SPAN - 1, n_rbf), float32


@dataclass
class _Fit:
    state: object  # what was fitted
    versions: object  # of the basis's buffers, when they last had those values
    spline: Spline | None


_FITS: WeakKeyDictionary[nn.Module, _Fit] = WeakKeyDictionary()


def spline_of(basis: nn.Module, cutoff: float, device: torch.device) -> Spline | None:
    """The coarsest accurate spline, or None for a basis that is trained, small or too rough."""
    if next(basis.parameters(), None) is not None:
        return None
    # Reading values would wait for a GPU, so there they are read only after a buffer has changed.
    fit, buffers = _FITS.get(basis), list(basis.buffers())
    versions = cutoff, device, [(b.data_ptr(), b.is_inference() or b._version) for b in buffers]
    if fit and fit.versions == versions and device.type != "cpu":
        return fit.spline
    state = cutoff, device, [buffer.tolist() for buffer in buffers]
    if fit is None or fit.state != state:
        with torch.inference_mode(False), torch.no_grad():
            spline = _fit(copy.deepcopy(basis).to("cpu", torch.float64), cutoff, device)
        fit = _FITS[basis] = _Fit(state, versions, spline)
    fit.versions = versions
    return fit.spline


def _fit(basis: nn.Module, cutoff: float, device: torch.device) -> Spline | None:
    for n_intervals in _INTERVAL_COUNTS:
        # Five samples per interval to fit to; the errors are judged at seven others.
        samples, probes = (
            (torch.arange(n, dtype=torch.float64, device="cpu") + 0.5) * (cutoff / n)
            for n in (5 * n_intervals, 7 * n_intervals)
        )
        values = basis(samples)
        if values.shape[1] <= SPAN or not values.isfinite().all():
            return None
        design = _design(samples, cutoff, n_intervals)
        coefficients = torch.linalg.solve(design.T @ design, design.T @ values)

        above, below = probes + 1e-6, probes - 1e-6
        exact = [basis(r) for r in (above, below)]
        fitted = [_design(r, cutoff, n_intervals) @ coefficients for r in (above, below)]
        if _close(fitted[0], exact[0]) and _close(fitted[0] - fitted[1], exact[0] - exact[1]):
            return Spline(n_intervals, coefficients.to(device, torch.float32))
    return None


def _design(distances: Tensor, cutoff: float, n_intervals: int) -> Tensor:
    scaled = distances * density_of(cutoff, n_intervals)
    row = scaled.long().clamp(max=n_intervals - 1)
    weights = torch.linalg.vander(scaled - row, N=SPAN) @ scaled.new_tensor(_POLYNOMIALS)
    matrix = weights.new_zeros(len(row), n_intervals + SPAN - 1)
    return matrix.scatter_(1, row[:, None] + torch.arange(SPAN, device="cpu"), weights)


def _close(fitted: Tensor, exact: Tensor) -> bool:
    """In root mean square, leaving out the first tenth of the range: no atoms are that close."""
    start = len(exact) // 10
    return bool((fitted - exact)[start:].norm() <= _TOLERANCE * exact[start:].norm())
