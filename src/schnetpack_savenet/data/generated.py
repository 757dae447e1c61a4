"""These data modules make their own database, once."""

import hashlib
import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from schnetpack.data import AtomsDataModule

from ..files import digest, sole_writer
from ..migrations import former_identity
from .database import Database
from .splits import Size, origin_of


class GeneratedData(AtomsDataModule, ABC):
    """This data module makes its database on first use, and names it after what shapes it.

    Args:
        identity: all that shapes the database, as plain data.
        import_dir: where such databases are kept.
        launch_dir: where relative paths start.
        batch_size: by default, as many structures as hold about `atoms_per_batch` atoms.
        atoms_per_batch: see `batch_size`.
        options: the arguments of `AtomsDataModule`.
    """

    name: str  # of the data
    datapath: str
    batch_size: int
    val_batch_size: int
    test_batch_size: int

    def __init__(
        self,
        identity: list[Any],
        import_dir: str,
        launch_dir: str = ".",
        batch_size: int | None = None,
        atoms_per_batch: int = 128,
        **options: Any,
    ) -> None:
        super().__init__(str(Path(launch_dir, import_dir, _name(identity))), batch_size, **options)
        self._identity = identity
        self.atoms_per_batch = atoms_per_batch

    @abstractmethod
    def write(self, path: Path) -> None:
        """Make the database, or leave nothing at `path`."""

    def prepare_data(self) -> None:
        path = Path(self.datapath)
        if not path.exists():  # asked before the lock too, since the folder may be read-only
            with sole_writer(path):
                if not path.exists():
                    self.write(path)

    def follow(self, split_file: Path) -> None:
        """Use the database that an earlier release made of this input, if the split is from it."""
        if identity := former_identity(self._identity):
            path = Path(self.datapath).with_name(_name(identity))
            if path.exists() and origin_of(split_file) == digest(path):
                self.datapath = str(path)

    def split_sizes(self, database: Database) -> list[Size]:
        """Return the sizes of the training, validation and test sets."""
        return [self.num_train, self.num_val, self.num_test]

    def choose_batch_sizes(self, mean_atoms: float) -> None:
        """Fill in the batch sizes that were not given, for structures of `mean_atoms` atoms."""
        self.batch_size = self.batch_size or max(1, round(self.atoms_per_batch / mean_atoms))
        self.val_batch_size = self.val_batch_size or 4 * self.batch_size
        self.test_batch_size = self.test_batch_size or self.val_batch_size


def _name(identity: list[Any]) -> str:
    """Return the file's name. The 1 is the version of this scheme of names."""
    key = hashlib.sha256(json.dumps([1, *identity]).encode()).hexdigest()
    return f"imported-{key[:20]}.db"
