"""Errors are gathered over all components, in float64 and in bounded memory."""

from typing import Any

import numpy as np

_MAX_POINTS = 10_000  # for a plot


class Errors:
    """This keeps running sums, from which the mean errors follow."""

    def __init__(self) -> None:
        self._sums = np.zeros(3)  # the count, the absolute errors and the squared errors

    def __bool__(self) -> bool:
        return bool(self._sums[0])

    def add(self, predicted: Any, label: Any) -> None:
        error = np.ravel(predicted - label)
        self._sums += np.array([len(error), np.abs(error).sum(), error @ error])

    def summary(self) -> dict[str, float]:
        """Return the mean absolute, the root mean square and the mean square error."""
        mae, mse = (self._sums[1:] / self._sums[0]).tolist()
        return {"mae": mae, "rmse": mse**0.5, "mse": mse}


class SampledErrors(Errors):
    """This also keeps a uniform sample of the labels and predictions, for plots."""

    def __init__(self) -> None:
        super().__init__()
        self._random = np.random.default_rng(0)
        self._parts: list[np.ndarray] = [np.empty((3, 0))]  # a random rank, label, prediction
        self._size = 0

    def add(self, predicted: Any, label: Any) -> None:
        super().add(predicted, label)
        ranks = self._random.random(np.size(label))
        self._parts.append(np.stack([ranks, np.ravel(label), np.ravel(predicted)]))
        self._size += len(ranks)
        if self._size > 2 * _MAX_POINTS:
            self._parts = [self._lowest()]
            self._size = _MAX_POINTS

    def _lowest(self) -> np.ndarray:
        joined = np.concatenate(self._parts, axis=1)
        return joined[:, np.argsort(joined[0])[:_MAX_POINTS]]

    def points(self) -> np.ndarray:
        """Return the sampled labels and predictions, (2, n)."""
        return self._lowest()[1:]
