"""Ranks send each other the features of the atoms near their borders."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Indices = NDArray[np.int64]


class Halo:
    """This finds the owners of a rank's ghost atoms. All ranks must make theirs together.

    An atom's owner tells the rank `tag % n_ranks` where it is, and the others ask there. So no rank
    learns of more atoms than its share.

    Args:
        comm: mpi4py's communicator.
        own_tags: the IDs of this rank's atoms.
        ghost_tags: those of other ranks' atoms whose features it needs, each once.

    Attributes:
        order: the order that the ghosts must have in arrays of features, after the own atoms.
    """

    def __init__(self, comm: Any, own_tags: Indices, ghost_tags: Indices) -> None:
        self._comm, self._n_own = comm, len(own_tags)
        entries = np.stack([own_tags, np.full_like(own_tags, comm.rank), np.arange(len(own_tags))])
        _, told = self._send(entries.T, own_tags % comm.size)
        directory = np.concatenate(told)
        directory = directory[directory[:, 0].argsort()]

        asked, questions = self._send(ghost_tags, ghost_tags % comm.size)
        answers = [directory[directory[:, 0].searchsorted(tags)] for tags in questions]
        _, owners, rows = np.concatenate(comm.alltoall(answers)).T
        by_owner, wanted = self._send(rows, owners)
        self.order = asked[by_owner]

        self._to_send = [(rank, each) for rank, each in enumerate(wanted) if len(each)]
        ranks, counts = np.unique(owners, return_counts=True)
        starts = self._n_own + counts.cumsum() - counts
        self._to_receive = list(zip(ranks.tolist(), starts, starts + counts, strict=True))

    def _send(self, rows: Indices, ranks: Indices) -> tuple[Indices, list[Indices]]:
        """Send each row to its rank. Return the order of sending, and what each rank sent."""
        order = ranks.argsort(kind="stable")
        parts = np.split(rows[order], ranks[order].searchsorted(np.arange(1, self._comm.size)))
        return order, self._comm.alltoall(parts)

    def fill(self, features: NDArray[np.floating]) -> None:
        """Give the ghosts their rows of `features`. Only neighbouring ranks wait for each other."""
        requests = [self._comm.Irecv(features[a:b], rank) for rank, a, b in self._to_receive]
        parcels = [(rank, features.take(rows, axis=0)) for rank, rows in self._to_send]
        requests += [self._comm.Isend(parcel, rank) for rank, parcel in parcels]
        for request in requests:
            request.Wait()
