"""These data modules import a user's own files."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..files import digest
from ..io.database import REPORT
from ..io.frame import DataError
from ..io.importer import Import
from ..io.labels import IMPORTED
from ..io.options import Options
from ..io.report import ANY_FIELD
from .database import Database
from .generated import GeneratedData
from .imported_split import ImportedSplit, imported_sizes
from .splits import Size

log = logging.getLogger(__name__)

_IMPORT_VERSION = 2  # Raise it when the same files would give another database; see `migrations`.

type Paths = str | Sequence[str]


class ImportedData(GeneratedData):
    """This imports files into a database once, and trains on that.

    Args:
        kind: a word for the kind of files.
        settings: all that shapes the database, apart from the files, as plain data.
        datapath: the files to train on.
        test_datapath: the files to test on; by default a part of the others is held out.
        launch_dir: where relative paths start.
        options: the arguments of `GeneratedData`.
    """

    def __init__(
        self,
        kind: str,
        settings: Mapping[str, Any],
        datapath: Paths,
        test_datapath: Paths | None = None,
        launch_dir: str = ".",
        **options: Any,
    ) -> None:
        self.files = _paths(launch_dir, datapath)
        self.test_files = _paths(launch_dir, test_datapath)
        if not self.files:
            raise ValueError("data.datapath names no file")
        for path in (*self.files, *self.test_files):
            if not path.exists():
                raise FileNotFoundError(f"there is no file {path}")
        self.name = ", ".join(path.name for path in self.files)
        digests = [digest(path) for path in self.files]
        test_digests = [digest(path) for path in self.test_files]
        if set(digests) & set(test_digests):
            raise ValueError("data.test_datapath holds a file that data.datapath holds too")
        options.setdefault("splitting", ImportedSplit())
        identity = [kind, _IMPORT_VERSION, [digests, test_digests], dict(settings)]
        super().__init__(identity, launch_dir=launch_dir, **options)

    def split_sizes(self, database: Database) -> list[Size]:
        # Every run on this import hears what it left out, and not only the one that made it.
        if report := database.metadata.get(REPORT):
            log.info("Imported\n%s", report)
        return list(imported_sizes(database, super().split_sizes(database)))


class FileData(ImportedData):
    """This takes any files that `savenet import` reads, and the fields of its `Options`."""

    def __init__(self, datapath: Paths, import_dir: str, **options: Any) -> None:
        settings: dict[str, Any] = {}
        for field in dataclasses.fields(Options):
            value = options.pop(field.name, None)
            if isinstance(value, Sequence) and not isinstance(value, str):
                value = list(value)
            elif isinstance(value, Mapping):
                value = dict(value)
            if value is not None:
                settings[field.name] = value
        self.options = Options(**settings)
        super().__init__("files", settings, datapath, import_dir=import_dir, **options)

    def write(self, path: Path) -> None:
        job = Import(self.options, for_training=True)
        job.write(path, self.files, self.test_files)
        if not self.options.properties and not any(label.key in job.keys for label in IMPORTED):
            path.unlink()
            raise DataError(
                f"{self.name} has no energy, force, stress or dipole to train on. "
                f"{job.files[0].keys.listing()}. {ANY_FIELD}"
            )


def _paths(root: str, given: Paths | None) -> list[Path]:
    names = [given] if isinstance(given, str | Path) else given or []
    return [Path(root, Path(name).expanduser()) for name in names]
