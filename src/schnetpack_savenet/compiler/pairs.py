"""A model passes messages through `Pairs`. On tensors, this is all there is to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# No lattice vector of a real cell is perpendicular to this.
_SKEW = np.array([0.5772156649, 0.3183098862, 0.7514137082])


@dataclass(frozen=True)
class Pairs:
    """These are the directed pairs of one batch, in any order. Atom j sends, and atom i receives.

    Attributes:
        n_atoms: how many atoms the indices refer to.
        i: (n_pairs,) the atom that receives each message.
        j: (n_pairs,) the atom that sends it.
        vectors: (n_pairs, 3) the position of j less that of i.
        cutoff: from this distance on, a pair's messages do not count.
        gradients_are_summed: whether gradients by `vectors` are only ever summed, as for forces
            and stress. One direction of a pair may then get the gradient of both, so that a
            kernel can treat the two together.
    """

    n_atoms: int
    i: Tensor
    j: Tensor
    vectors: Tensor
    cutoff: float
    gradients_are_summed: bool = False

    @cached_property
    def distances(self) -> Tensor:
        """These are the lengths of the vectors, (n_pairs,)."""
        distances: Tensor = torch.linalg.vector_norm(self.vectors, dim=1)
        return distances

    def at_receiver(self, features: Tensor) -> Tensor:
        """Return the features of each pair's atom i: (n_atoms, ...) -> (n_pairs, ...)."""
        return features.index_select(0, self.i)

    def at_sender(self, features: Tensor) -> Tensor:
        """Return the features of each pair's atom j: (n_atoms, ...) -> (n_pairs, ...)."""
        return features.index_select(0, self.j)

    def sum(self, messages: Tensor, onto: Tensor | None = None) -> Tensor:
        """Add up what each atom receives, (n_pairs, ...) -> (n_atoms, ...), starting at `onto`."""
        if onto is None:
            onto = messages.new_zeros(self.n_atoms, *messages.shape[1:])
        is_far = self._is_far.view(-1, *[1] * (messages.ndim - 1))
        return onto.index_add(0, self.i, messages.masked_fill(is_far, 0))

    @cached_property
    def _is_far(self) -> Tensor:
        return self.distances >= self.cutoff

    def evaluate(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `function(distances)`, which has one number for each pair."""
        return function(self.distances)

    def expand(self, basis: Callable[..., Tensor], *more: Tensor) -> Tensor:
        """Return `basis(distances, *more)`, which is (n_pairs, n_functions).

        Compiled code may scale the result by a number for each pair, and pass it to linear maps.
        `more` are arguments of the compiled function that are the same in both directions.
        """
        return basis(self.distances, *more)


class OnPairs(NamedTuple):
    """This marks an argument of a compiled function as having a row for each pair, not each atom.

    Kernels are faster where a pair's reverse has the same row or, if `is_odd`, its negative.
    """

    tensor: Tensor
    is_odd: bool = False


def one_direction(pairs: Pairs, more: Sequence[OnPairs] = ()) -> NDArray[np.int64] | None:
    """Return the numbers of one direction of each pair, if the other direction mirrors it.

    That holds if every pair has its reverse, with the opposite vector and the rows that `more`
    promise. Otherwise the result is None.
    """
    i, j = pairs.i.numpy(), pairs.j.numpy()
    is_forward = i < j
    if len(own_images := np.flatnonzero(i == j)):
        is_forward[own_images] = pairs.vectors.detach().numpy()[own_images] @ _SKEW > 0

    # Both halves must hold the same pairs of atoms, so the sums of their hashes must be equal.
    hashes = (np.minimum(i, j) << 32 | np.maximum(i, j)).view(np.uint64) + 0x9E3779B97F4A7C15
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes = (hashes ^ hashes >> 31) * multiplier
    if np.where(is_forward, hashes, -hashes).sum():
        return None
    # In a sum with a random weight for each two atoms, mirrored rows cancel.
    weights = (hashes >> 40).astype(np.float32) / 2**24
    for tensor, is_odd in (OnPairs(pairs.vectors, is_odd=True), *more):
        rows = tensor.detach()[..., None].flatten(1).float().numpy()
        total = (weights if is_odd else np.where(is_forward, weights, -weights)) @ rows
        if np.abs(total).max(initial=0) > 1e-4 * np.linalg.norm(rows):
            return None
    return np.flatnonzero(is_forward)
