"""An imported database is split at random, as far as its files and its twins allow."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from schnetpack.data import SplittingStrategy

from ..io.database import ASSIGNED, N_TEST, TWINS
from .database import Database
from .splits import Size, count_of

log = logging.getLogger(__name__)

_HELD_OUT = 0.05  # for validation, and for testing, where the files assign no rows to them
_MAX_HELD_OUT = 2000


class _Pools:
    """The rows are sorted into those that the files hold out, and the rest, which are `free`.

    A row whose twin is held out is in no pool, unless it is held out on the same side.
    """

    def __init__(self, database: Database) -> None:
        metadata, n_rows = database.metadata, len(database)
        assigned = metadata.get(ASSIGNED, {})
        self.for_training = set(assigned.get("train", ()))
        rank = np.zeros(n_rows, int)  # 1 for validation, and 2 for testing
        rank[np.array(assigned.get("val", []), int)] = 1
        rank[np.array(assigned.get("test", []), int)] = 2
        rank[n_rows - metadata[N_TEST] :] = 2

        self.twins = {row: group for group in metadata.get(TWINS, ()) for row in group}
        highest = rank.copy()
        for group in metadata.get(TWINS, ()):
            highest[group] = rank[group].max()
        self.n_overlapping = int((rank < highest).sum())
        self.free, self.val, self.test = (
            np.flatnonzero((rank == each) & (highest == each)).tolist() for each in range(3)
        )


def imported_sizes(database: Database, sizes: Sequence[Size]) -> list[int]:
    """Return the sizes of the three parts, for the user's counts, fractions or None."""
    pools = _Pools(database)
    n_free = len(pools.free)
    default = max(1, min(_MAX_HELD_OUT, round(_HELD_OUT * n_free)))
    spare, held_out, is_short = n_free, [], False
    for size, pool in zip(sizes[1:], (pools.val, pools.test), strict=True):
        count = count_of(size, len(pool) or n_free)
        if count is None:
            count = len(pool) or default
        held_out.append(count)
        if not pool:
            spare -= count
        elif count > len(pool):
            is_short = True
    n_train = count_of(sizes[0], n_free)
    if spare < (n_train or 1) or is_short:
        message = (
            f"{n_free} structures and {len(pools.val) + len(pools.test)} that the files hold out "
            f"are too few for {n_train or 'any'} to train on, {held_out[0]} to validate and "
            f"{held_out[1]} to test"
        )
        if pools.n_overlapping:
            message += f"; {pools.n_overlapping} more repeat a held-out one"
        raise ValueError(message)
    return [spare if n_train is None else n_train, *held_out]


class ImportedSplit(SplittingStrategy):
    """This splits at random and keeps twins on one side, so a part may miss its size a little."""

    def split(self, dataset: Database, *sizes: int) -> list[list[int]]:
        """Return the rows for training, validation and testing."""
        n_train, n_val, n_test = sizes
        pools = _Pools(dataset)
        if pools.n_overlapping:
            log.warning(
                "%d structures also occur among those that validate or test, and are left out of "
                "the training set.",
                pools.n_overlapping,
            )
        order = [pools.free[place] for place in torch.randperm(len(pools.free)).tolist()]
        order.sort(key=lambda row: row not in pools.for_training)
        # Held-out rows come from the end, so that they do not depend on `n_train`.
        test = pools.test[:n_test] or _take_last(order, n_test, pools.twins)
        val = pools.val[:n_val] or _take_last(order, n_val, pools.twins)
        if not order:
            raise ValueError("the structures repeat so often that none is left to train on")
        return [order[:n_train], val, test]


def _take_last(order: list[int], count: int, twins: dict[int, list[int]]) -> list[int]:
    """Remove about `count` rows from the end of `order`, each with its twins, and return them."""
    taken: set[int] = set()
    for row in reversed(order):
        if len(taken) == count:
            break
        if row not in taken and len(taken) + len(group := twins.get(row, [row])) <= count:
            taken.update(group)
    if count and order and not taken:  # every group is larger
        smallest = min(reversed(order), key=lambda row: len(twins[row]))
        taken.update(twins[smallest])
    rows = [row for row in order if row in taken]
    order[:] = [row for row in order if row not in taken]
    return rows
