"""Data modules for a user's own files."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from schnetpack.data import SplittingStrategy

from ..files import digest
from .database import Database
from .generated import GeneratedData
from .importing.options import Options
from .importing.readers import DataError
from .importing.writer import N_TEST, Import
from .splits import Size, count_of

log = logging.getLogger(__name__)

_HELD_OUT = 0.05  # for validation, and for testing where there is no test file
_MAX_HELD_OUT = 2000

type Paths = str | Sequence[str]


class _TestRowsLast(SplittingStrategy):
    """Random, except that rows from test files are the test set and nothing else."""

    def split(self, dataset: Database, *sizes: int) -> list[list[int]]:
        n_train, n_val, n_test = sizes
        n_own = len(dataset) - dataset.metadata[N_TEST]
        order = [*torch.randperm(n_own).tolist(), *range(n_own, len(dataset))]
        # Held-out rows come from the end, so that they do not depend on `n_train`.
        first_test = min(n_own, len(order) - n_test)
        return [
            order[:n_train],
            order[first_test - n_val : first_test],
            order[first_test:][:n_test],
        ]


class ImportedData(GeneratedData):
    def __init__(
        self,
        settings: object,
        datapath: Paths,
        test_datapath: Paths | None = None,
        launch_dir: str = ".",
        **options: Any,
    ) -> None:
        """
        Args:
            settings: all that shapes the database, apart from the files, as plain data.
            datapath: the files to train on.
            test_datapath: the files to test on; by default a part of the others is held out.
            launch_dir: where relative paths start.
            options: the arguments of `GeneratedData`.
        """
        self.files, self.test_files = (_paths(launch_dir, p) for p in (datapath, test_datapath))
        if not self.files:
            raise ValueError("data.datapath names no file")
        self.name = ", ".join(path.name for path in self.files)
        contents = [[digest(path) for path in files] for files in (self.files, self.test_files)]
        if set(contents[0]) & set(contents[1]):
            raise ValueError("data.test_datapath holds a file that data.datapath holds too")
        options.setdefault("splitting", _TestRowsLast())
        super().__init__([contents, settings], launch_dir=launch_dir, **options)

    def split_sizes(self, database: Database) -> list[Size]:
        from_files = database.metadata[N_TEST]
        n_own = len(database) - from_files
        default = max(1, min(_MAX_HELD_OUT, round(_HELD_OUT * n_own)))
        n_train, n_val = (count_of(size, n_own) for size in (self.num_train, self.num_val))
        n_val = default if n_val is None else n_val
        n_test = count_of(self.num_test, from_files or n_own)
        n_test = (from_files or default) if n_test is None else n_test
        spare = n_own - n_val - (0 if from_files else n_test)
        if spare < (n_train or 1) or 0 < from_files < n_test:
            raise ValueError(
                f"{n_own} structures and {from_files} from test files are too few for "
                f"{n_train or 'any'} to train on, {n_val} to validate and {n_test} to test"
            )
        return [spare if n_train is None else n_train, n_val, n_test]


class FileData(ImportedData):
    """Any files that `savenet import` reads. It also takes the fields of `Options`."""

    def __init__(self, datapath: Paths, import_dir: str, **options: Any) -> None:
        names = [field.name for field in dataclasses.fields(Options)]
        self.options = Options(**{name: options.pop(name, None) for name in names})
        settings = dataclasses.asdict(self.options)
        if settings["spin_key"] is None:  # a run resumes only on the database that it began on
            del settings["spin_key"]
        super().__init__(settings, datapath, import_dir=import_dir, **options)

    def write(self, path: Path) -> None:
        job = Import(self.options)
        job.write(path, self.files, self.test_files)
        if not job.labels - {"total_charge", "spin_multiplicity"}:
            path.unlink()
            raise DataError(
                f"there is no energy, force, stress or dipole to train on:\n{job}\n"
                "Name the fields with data.energy_key, data.dipole_key and so on"
            )
        log.info("Imported\n%s", job)


def _paths(root: str, given: Paths | None) -> list[Path]:
    names = [given] if isinstance(given, str | Path) else given or []
    return [Path(root, Path(name).expanduser()) for name in names]
