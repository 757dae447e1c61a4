"""Past these limits a structure is a mistake, and listing its pairs would exhaust the memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

N_ELEMENTS = 100  # Tables by atomic number have this many rows, as in SchNetPack.

# Diamond has 0.18 atoms per cubic Å, and hydrogen at a terapascal about 1.
MAX_DENSITY = 1.5
MIN_CELL_HEIGHT = 0.2  # Å
MIN_DISTANCE = 0.01  # Å


def refuse_crowding(points: NDArray[Any], side: float, angstrom: float = 1.0) -> None:
    """Raise an error if a cube with this side holds more atoms than any real matter would.

    `angstrom` is 1 Å in the unit of `points`. A fourth coordinate may keep structures apart.
    """
    limit = MAX_DENSITY * (side / angstrom) ** 3
    if len(points) > limit:
        # Cubes that share a key only make the count larger, and hardly ever do.
        cubes = np.floor(points / side) @ [1.0, 2.0**17, 2.0**34, np.pi][: points.shape[1]]
        if (count := np.unique(cubes, return_counts=True)[1].max()) > limit:
            raise ValueError(
                f"the structure has collapsed: {count} atoms lie in one cube of side "
                f"{side:g}; are the positions in Å?"
            )
