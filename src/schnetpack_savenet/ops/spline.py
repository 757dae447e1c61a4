"""A radial basis as a quintic spline, so that a filter is a sum of 6 table rows, not of n_rbf."""

import copy
import math
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

SPAN = 6
# Of values and slopes, relative to the basis: well under the 1e-5 that results must keep.
_TOLERANCE = 3e-6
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


def locate(distances: Tensor, cutoff: float, n_intervals: int) -> tuple[Tensor, Tensor]:
    """Each distance's first table row (n,) and the weights (n, SPAN) of the rows from there."""
    # In float64, since rounding this product would shift every distance by a part in 1e7.
    position = (distances.double() * (n_intervals / cutoff)).clamp(max=n_intervals)
    row = position.detach().nan_to_num().long().clamp(0, n_intervals - 1)
    t = (position - row).to(distances.dtype)
    powers = [torch.ones_like(t), t]
    while len(powers) < SPAN:
        powers.append(powers[-1] * t)
    return row, torch.stack(powers).T @ t.new_tensor(_POLYNOMIALS)


@dataclass(frozen=True)
class Spline:
    n_intervals: int
    coefficients: Tensor  # (n_intervals + SPAN - 1, n_rbf), float32


_FITS: WeakKeyDictionary[nn.Module, tuple[object, Spline | None]] = WeakKeyDictionary()


def spline_of(basis: nn.Module, cutoff: float) -> Spline | None:
    """The coarsest accurate spline, or None for a basis that is trained, small or too rough."""
    if next(basis.parameters(), None) is not None:
        return None
    state = cutoff, [buffer.tolist() for buffer in basis.buffers()]
    if basis not in _FITS or _FITS[basis][0] != state:
        with torch.inference_mode(False), torch.no_grad():
            _FITS[basis] = state, _fit(copy.deepcopy(basis).double(), cutoff)
    return _FITS[basis][1]


def _fit(basis: nn.Module, cutoff: float) -> Spline | None:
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
            return Spline(n_intervals, coefficients.float())
    return None


def _design(distances: Tensor, cutoff: float, n_intervals: int) -> Tensor:
    row, weights = locate(distances, cutoff, n_intervals)
    matrix = weights.new_zeros(len(row), n_intervals + SPAN - 1)
    return matrix.scatter_(1, row[:, None] + torch.arange(SPAN, device="cpu"), weights)


def _close(fitted: Tensor, exact: Tensor) -> bool:
    """In root mean square, leaving out the first tenth of the range: no atoms are that close."""
    start = len(exact) // 10
    return bool((fitted - exact)[start:].norm() <= _TOLERANCE * exact[start:].norm())
