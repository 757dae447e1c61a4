"""A list of the pairs within the cutoff plus a skin serves until the atoms have used that up."""

from collections.abc import Sequence

import numpy as np
from schnetpack import properties as keys

from .structures import Structure

SKIN = 0.5  # Å


def are_covered(
    now: Sequence[Structure], then: Sequence[Structure], cutoff: float, skin: float
) -> bool:
    """Say whether every pair that is within the cutoff now was within the skin then."""
    return all(
        is_covered(new.arrays, old.arrays, cutoff, skin) for new, old in zip(now, then, strict=True)
    )


def is_covered(
    now: dict[str, np.ndarray], then: dict[str, np.ndarray], cutoff: float, skin: float
) -> bool:
    """Say that of one structure, given its positions, its cell and its periodic directions.

    The cell's change is a strain, which shortens a pair by at most its norm times the length.
    """
    moves, strained = now[keys.R] - then[keys.R], 0.0
    if now[keys.cell].tobytes() != then[keys.cell].tobytes():
        if not np.isfinite(now[keys.cell]).all():
            return False
        pbc = now[keys.pbc][:, None]
        before, after = then[keys.cell][0] * pbc, now[keys.cell][0] * pbc
        strain = np.linalg.pinv(before) @ (after - before)
        moves -= then[keys.R] @ strain
        strained = float(np.linalg.norm(strain)) * (cutoff + skin)
    longest_move = np.einsum("ik,ik->i", moves, moves).max(initial=0) ** 0.5
    return bool(2 * longest_move + strained <= skin)
