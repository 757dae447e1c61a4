"""A radial basis becomes a quintic spline here, so that a filter is a sum of six table rows."""

import copy
import math
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

SPAN = 6
# Values and slopes may be off by this much, relative to the basis. Results must keep 1e-5.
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


def row_weights(t: Any) -> list[Any]:
    """Return the weights of a pair's six rows at the place `t`, from 0 to 1, in its interval.

    `t` is a tensor or a symbol.
    """
    weights = _POLYNOMIALS[-1]
    for coefficients in reversed(_POLYNOMIALS[:-1]):
        weights = [t * weight + c for weight, c in zip(weights, coefficients, strict=True)]
    return weights


@dataclass(frozen=True)
class Spline:
    """A spline has equal intervals from 0 to the cutoff, and `density` of them per unit length."""

    n_intervals: int
    density: float
    coefficients: Tensor  # (n_intervals + SPAN - 1, n_functions), float32

    def first_rows(self, distances: Tensor) -> Tensor:
        """Return the first of the rows of `coefficients` that count at each distance."""
        scaled = (distances * self.density).nan_to_num_()
        return scaled.clamp_(0, self.n_intervals - 1).long()


@dataclass
class _Fit:
    state: object  # what was fitted
    versions: object  # those of the basis's buffers, when they last had these values
    spline: Spline | None


_FITS: WeakKeyDictionary[nn.Module, _Fit] = WeakKeyDictionary()


def spline_of(basis: nn.Module, cutoff: float, device: torch.device) -> Spline | None:
    """Return the coarsest accurate spline, or None if the basis is trained, small or too rough."""
    if next(basis.parameters(), None) is not None:
        return None
    # Reading values would wait for a GPU, so there they are read only after a buffer has changed.
    fit, buffers = _FITS.get(basis), list(basis.buffers())
    settings = [
        value
        for module in basis.modules()
        for name, value in vars(module).items()
        if isinstance(value, int | float | str) and name != "training"
    ]
    versions = (
        cutoff,
        device,
        settings,
        [(b.data_ptr(), b.is_inference() or b._version) for b in buffers],
    )
    if fit and fit.versions == versions and device.type != "cpu":
        return fit.spline
    state = cutoff, device, settings, [buffer.tolist() for buffer in buffers]
    if fit is None or fit.state != state:
        with torch.inference_mode(False), torch.no_grad():
            spline = _fit(copy.deepcopy(basis).to("cpu", torch.float64), cutoff, device)
        fit = _FITS[basis] = _Fit(state, versions, spline)
    fit.versions = versions
    return fit.spline


def _fit(basis: nn.Module, cutoff: float, device: torch.device) -> Spline | None:
    for n_intervals in _INTERVAL_COUNTS:
        density = float(np.float32(n_intervals / cutoff))  # the same number in either precision
        # Each interval has five samples to fit to, and the errors are judged at seven others.
        samples, probes = (
            (torch.arange(n, dtype=torch.float64, device="cpu") + 0.5) * (cutoff / n)
            for n in (5 * n_intervals, 7 * n_intervals)
        )
        values = basis(samples)
        if values.shape[1] <= SPAN or not values.isfinite().all():
            return None
        design = _design(samples, density, n_intervals)
        coefficients = torch.linalg.solve(design.T @ design, design.T @ values)

        above, below = probes + 1e-6, probes - 1e-6
        exact = [basis(r) for r in (above, below)]
        fitted = [_design(r, density, n_intervals) @ coefficients for r in (above, below)]
        if _close(fitted[0], exact[0]) and _close(fitted[0] - fitted[1], exact[0] - exact[1]):
            return Spline(n_intervals, density, coefficients.to(device, torch.float32))
    return None


def _design(distances: Tensor, density: float, n_intervals: int) -> Tensor:
    """Return the weight of each row of the coefficients at each distance."""
    scaled = distances * density
    row = scaled.long().clamp(max=n_intervals - 1)
    weights = torch.stack(row_weights(scaled - row), dim=1)
    matrix = weights.new_zeros(len(row), n_intervals + SPAN - 1)
    return matrix.scatter_(1, row[:, None] + torch.arange(SPAN, device="cpu"), weights)


def _close(fitted: Tensor, exact: Tensor) -> bool:
    """Compare root mean squares, past the first tenth of the range: no atoms are that close."""
    start = len(exact) // 10
    return bool((fitted - exact)[start:].norm() <= _TOLERANCE * exact[start:].norm())
