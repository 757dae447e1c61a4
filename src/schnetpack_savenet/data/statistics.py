"""A property is fitted to one value per element, by least squares in float64."""

from collections.abc import Callable, Iterable

import torch
from schnetpack import properties
from torch import Tensor

from ..io.limits import N_ELEMENTS
from .cache import Batch

type Weights = Callable[[Batch], Tensor]


def each_atom(batch: Batch) -> Tensor:
    """Return the atoms' weights for an extensive property, (n_atoms,)."""
    return torch.ones_like(batch[properties.Z], dtype=torch.float64)


def mean_over_atoms(batch: Batch) -> Tensor:
    """Return the atoms' weights for an intensive property, (n_atoms,)."""
    return 1 / batch[properties.n_atoms].double()[batch[properties.idx_m]]


def scalar_labels(batch: Batch, name: str) -> Tensor:
    """Return the labels `name`, (n_structures,), and refuse any that are not one number each."""
    labels = batch[name].flatten()
    n_structures = len(batch[properties.n_atoms])
    if len(labels) != n_structures:
        raise ValueError(
            f"{name!r} has {len(labels)} values for {n_structures} structures, expected one each"
        )
    return labels


def fit_elements(
    batches: Callable[[], Iterable[Batch]], name: str, weights: Weights, prior: Tensor | None = None
) -> tuple[Tensor, float]:
    """Fit `name` to the sum over atoms of weight * value[element].

    Where the data leave values open, as when all structures share a formula, they stay as near to
    `prior` as they can. Returns the values (N_ELEMENTS,), and the spread that the values of
    single atoms would need in order to explain the rest.
    """
    values = torch.zeros(N_ELEMENTS, dtype=torch.float64)
    if prior is not None:
        values[: len(prior)] = prior[:N_ELEMENTS]
    # The second pass measures the residual, and removes the rounding error of the first.
    for _ in range(2):
        normal = values.new_zeros(N_ELEMENTS, N_ELEMENTS)
        moment = torch.zeros_like(values)
        squared_error = squared_weight = 0.0
        for batch in batches():
            labels = scalar_labels(batch, name)
            weight = weights(batch)
            where = batch[properties.idx_m] * N_ELEMENTS + batch[properties.Z]
            design = where.bincount(weight, len(labels) * N_ELEMENTS).view(-1, N_ELEMENTS)
            labelled = ~labels.isnan()
            design = design[labelled]
            weight = weight[labelled[batch[properties.idx_m]]]
            residual = labels[labelled] - design @ values
            normal += design.T @ design
            moment += design.T @ residual
            squared_error += float(residual.square().sum())
            squared_weight += float(weight.square().sum())
        values += torch.linalg.pinv(normal, rtol=1e-12, hermitian=True) @ moment
    return values, (squared_error / max(squared_weight, 1e-300)) ** 0.5
