"""Frames are worth labelling where their atoms are unlike any that a model has been trained on.

An atom's features say what the model sees of it. Its novelty is the distance from there to the
nearest known atom of its element. Each chosen frame becomes known, so the next is unlike it too.
"""

from collections.abc import Sequence

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

from ..inference.ensemble import Ensemble
from ..inference.loading import Model

_MAX_KNOWN_ATOMS = 100_000  # of an element. Of more, a random sample counts.
_ROWS_AT_ONCE = 250
# Distances are in units of the features' spread. These are for nothing alike, and for a repeat.
_FAR, _SAME = 2.0, 1e-3
_POWER = 6  # A frame's score is this power mean over its atoms, so a single odd one counts.


class Novelty:
    """This holds how new the atoms of a pool of frames are.

    Args:
        model: with an ensemble, each atom's distance is weighed by the spread of its force.
        pool: the frames to choose from.
        known: those that the model was trained on. An ensemble can do without.
    """

    def __init__(self, model: Model, pool: Sequence[Atoms], known: Sequence[Atoms]) -> None:
        predictor = model.members[0] if isinstance(model, Ensemble) else model
        self._sizes = torch.tensor([len(atoms) for atoms in pool])
        self._frames = torch.repeat_interleave(self._sizes)
        numbers, old_numbers = _numbers(pool), _numbers(known)
        self._features = predictor.features(pool)
        old_features = predictor.features(known) if known else self._features[:0]
        self._elements = [(numbers == z).nonzero()[:, 0] for z in numbers.unique()]
        self._distances = torch.empty(len(numbers))
        for rows in self._elements:
            old = old_features[old_numbers == numbers[rows[0]]]
            old = old[np.random.default_rng(0).permutation(len(old))[:_MAX_KNOWN_ATOMS]]
            # Each element's features are measured against their own spread.
            both = torch.cat([old, self._features[rows]])
            center, spread = both.mean(dim=0), both.var(dim=0, correction=0).sum().sqrt() + 1e-9
            self._features[rows] = (self._features[rows] - center) / spread
            old = (old - center) / spread
            self._distances[rows] = _nearest(self._features[rows], old) if len(old) else _FAR
        self._weights = _spreads(model, pool) if isinstance(model, Ensemble) else torch.ones(())

    def scores(self) -> np.ndarray:
        """Return each frame's novelty."""
        powers = (self._weights * self._distances).double() ** _POWER
        means = self._frames.bincount(powers, len(self._sizes)) / self._sizes
        return (means ** (1 / _POWER)).numpy()

    def choose(self, n_frames: int, allowed: np.ndarray | None = None) -> list[int]:
        """Return the places in the pool of the most novel frames, in the order of their choice.

        There are fewer if the pool has no more that differ from the known ones, or are `allowed`.
        """
        chosen: list[int] = []
        while len(chosen) < n_frames:
            scores = self.scores() * (True if allowed is None else allowed)
            if not scores.max() > _SAME * float(self._weights.max()):
                break
            chosen.append(int(scores.argmax()))
            for rows in self._elements:
                if len(own := rows[self._frames[rows] == chosen[-1]]):
                    distances = _nearest(self._features[rows], self._features[own])
                    self._distances[rows] = self._distances[rows].minimum(distances)
                    self._distances[own] = 0
        return chosen


def _numbers(frames: Sequence[Atoms]) -> Tensor:
    return torch.from_numpy(np.concatenate([np.zeros(0, int), *(x.numbers for x in frames)]))


def _nearest(points: Tensor, others: Tensor) -> Tensor:
    """Return each point's distance from the nearest of the others."""
    parts, others = points.double().split(_ROWS_AT_ONCE), others.double()
    return torch.cat([torch.cdist(part, others).amin(dim=1) for part in parts]).float()


def _spreads(ensemble: Ensemble, pool: Sequence[Atoms]) -> Tensor:
    """Return for each atom how much the members differ: in its force, or else in the energy."""
    name = "forces_std" if "forces_std" in ensemble.properties else "energy_std"
    if name not in ensemble.properties:
        raise ValueError("an ensemble selects by its energies or forces, and these have none")
    parts = []
    for atoms, result in zip(pool, ensemble.predict(pool, [name]), strict=True):
        spread = np.broadcast_to(result[name], (len(atoms), 3))
        parts.append(np.linalg.norm(spread, axis=1))
    return torch.from_numpy(np.concatenate(parts)).float()
