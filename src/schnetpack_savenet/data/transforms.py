"""Some of SchNetPack's transforms run once, some on whole batches, and some every time."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from schnetpack import properties, transform
from torch import nn

from .cache import Batch
from .fields import ReceptiveFields
from .neighbors import FullGraph, NeighborList

# These depend on nothing but the structure and their plain attributes. Types are matched exactly:
# a subclass, like any unknown transform, might be random.
_DETERMINISTIC = (
    FullGraph,
    NeighborList,
    ReceptiveFields,
    transform.ASENeighborList,
    transform.CountNeighbors,
    transform.MatScipyNeighborList,
    transform.SubtractCenterOfGeometry,
    transform.SubtractCenterOfMass,
    transform.TorchNeighborList,
    transform.VesinNeighborList,
    transform.WrapPositions,
)
# These are left out: the task casts inputs to the model's precision, and labels must keep theirs.
_CASTS = (transform.CastTo32, transform.CastTo64)


@dataclass(frozen=True)
class Stages:
    """This sorts transforms by when they run.

    Attributes:
        cached: those that run once, before the cache is written.
        per_structure: those that run on each structure, whenever it is read.
        offsets: those that run on whole batches, last.
    """

    cached: list[nn.Module]
    per_structure: list[nn.Module]
    offsets: list[transform.RemoveOffsets]

    @classmethod
    def of(cls, transforms: Sequence[nn.Module]) -> "Stages":
        cached: list[nn.Module] = []
        rest: list[nn.Module] = []
        only_offsets = True  # those touch only labels, so structure transforms may overtake them
        for each in transforms:
            if type(each) in _DETERMINISTIC and only_offsets:
                cached.append(each)
            elif type(each) not in _CASTS:
                rest.append(each)
                only_offsets &= type(each) is transform.RemoveOffsets
        return cls(cached, [], rest) if only_offsets else cls(cached, rest, [])

    @property
    def signature(self) -> list[object]:
        """This is everything about the cached transforms that shapes their result."""
        signature: list[object] = []
        for each in self.cached:
            settings = {k: v for k, v in vars(each).items() if isinstance(v, int | float | str)}
            signature.append((type(each).__name__, settings))
        return signature


def remove_offsets(settings: transform.RemoveOffsets, batch: Batch) -> None:
    """Do to a whole batch, in place, what `settings` does to one structure."""
    n_atoms = batch[properties.n_atoms]
    offsets = torch.zeros(len(n_atoms), dtype=torch.float64)
    if settings.remove_atomrefs:
        references = settings.atomref.double()[batch[properties.Z]]
        offsets.index_add_(0, batch[properties.idx_m], references)
    if settings.remove_mean:
        offsets += settings.mean.double() * n_atoms
    if not settings.is_extensive:
        offsets /= n_atoms
    batch[settings._property] = batch[settings._property].flatten() - offsets
