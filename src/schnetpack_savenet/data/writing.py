"""Making a SchNetPack database. This needs no torch, which takes seconds to import."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ase.db

from ..files import by_rename


@contextmanager
def database_writer(path: Path, units: Mapping[str, str]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield an ASE database in one transaction, and its SchNetPack metadata, which may be changed.

    The file appears only if the block succeeds.
    """
    metadata = {"_distance_unit": "Ang", "_property_unit_dict": dict(units), "atomrefs": {}}
    with by_rename(path) as draft:
        with ase.db.connect(draft, type="db", use_lock_file=False) as database:
            yield database, metadata
        ase.db.connect(draft, type="db", use_lock_file=False).metadata = metadata
