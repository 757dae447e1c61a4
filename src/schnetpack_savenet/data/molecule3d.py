"""Molecule3D (Xu et al. 2021) is imported from a folder in its published layout."""

import csv
import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from schnetpack.data import SplittingStrategy
from tqdm import tqdm

from ..files import digest
from ..io.bonds import HAS_BONDS, stated_bonds
from ..io.database import database_writer
from ..io.formats import frames
from ..io.frame import naming_frame
from .database import Database
from .generated import GeneratedData
from .splits import Size, count_of

_SOURCE = (
    "Download Molecule3D by hand from "
    "https://drive.google.com/drive/folders/1y-EyoDYMvWZwClc2uvXrM4_hQBtM85BI "
    "(see github.com/divelab/MoleculeX), and give its folder as data.root"
)
_LEVELS = {"homo": "homo", "lumo": "lumo", "gap": "homolumogap"}
_DIPOLE = ("dipole x", "dipole y", "dipole z")
_UNITS = dict.fromkeys(_LEVELS, "eV") | dict.fromkeys(
    ["dipole_moment", "dipole_magnitude"], "Debye"
)


class _Published(SplittingStrategy):
    """This is the published split. A size smaller than a part's takes the start of that part."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    def parts(self, total: int) -> list[np.ndarray]:
        try:
            stored = json.loads(self.path.read_text("utf-8-sig"))
            parts = [np.array(stored[name], np.int64) for name in ("train", "valid", "test")]
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{self.path} needs lists train, valid and test: {error!r}") from None
        if not all(((part >= 0) & (part < total)).all() for part in parts):
            raise ValueError(f"{self.path} has indices outside the {total} molecules")
        return parts

    def split(self, dataset: Database, *sizes: int) -> list[np.ndarray]:
        return [part[:size] for part, size in zip(self.parts(len(dataset)), sizes, strict=True)]


class Molecule3D(GeneratedData):
    """This data module imports Molecule3D, and divides it by one of its published splits.

    Args:
        root: the folder that holds the raw files, directly or in `raw` or `data/raw`.
        split: "random" or "scaffold".
        launch_dir: where relative paths start.
        options: the arguments of `GeneratedData`.
    """

    def __init__(self, root: str, split: str = "random", launch_dir: str = ".", **options: Any):
        if split not in ("random", "scaffold"):
            raise ValueError(f"split is {split!r}, expected random or scaffold")
        top = Path(launch_dir, Path(root).expanduser())
        folders = [each for each in (top / "data/raw", top / "raw") if each.is_dir()] or [top]
        self.table = folders[0] / "properties.csv"
        splits = folders[0] / f"{split}_split_inds.json"
        self.records = _in_order(folders[0])
        missing = [path.name for path in (self.table, splits) if not path.is_file()]
        if not self.records:
            missing.append("combined_mols_*.sdf")
        if missing:
            raise FileNotFoundError(f"{folders[0]} lacks {', '.join(missing)}. {_SOURCE}")
        self.name = f"Molecule3D, {split} split"
        identity = ["molecule3d", *map(digest, (self.table, *self.records))]
        super().__init__(identity, launch_dir=launch_dir, splitting=_Published(splits), **options)

    def split_sizes(self, database: Database) -> list[Size]:
        parts = self.splitting.parts(len(database))
        sizes: list[Size] = []
        for wanted, part in zip(super().split_sizes(database), parts, strict=True):
            count = count_of(wanted, len(part))
            sizes.append(len(part) if count is None else count)
        return sizes

    def write(self, path: Path) -> None:
        with database_writer(path, _UNITS) as (database, metadata):
            metadata[HAS_BONDS] = True
            both = zip_longest(self._molecules(), self._labels())
            for count, (atoms, labels) in enumerate(tqdm(both, "Molecule3D", unit=" molecules")):
                if atoms is None or labels is None:
                    short = "the SDF files end" if atoms is None else f"{self.table} ends"
                    raise ValueError(f"{short} after {count} molecules, and the rest goes on")
                database.write(
                    Atoms(atoms.numbers, atoms.positions), data=labels | stated_bonds(atoms)
                )

    def _molecules(self) -> Iterator[Atoms]:
        for path in self.records:
            count = 0
            with naming_frame(path, lambda: count):  # noqa: B023
                for frame in frames(path):
                    yield frame.atoms
                    count += 1

    def _labels(self) -> Iterator[dict[str, np.ndarray]]:
        columns = *_LEVELS.values(), *_DIPOLE
        with self.table.open(newline="", encoding="utf-8-sig") as file:
            rows = csv.DictReader(file)
            if missing := set(columns) - set(rows.fieldnames or ()):
                raise ValueError(f"{self.table} lacks the columns {', '.join(sorted(missing))}")
            for row in rows:
                try:
                    values = np.asarray_chkfinite([row[name] or "" for name in columns], float)
                except ValueError as error:
                    raise ValueError(f"{self.table}, line {rows.line_num}: {error}") from None
                levels = dict(zip(_LEVELS, values[:3, None], strict=True))
                dipole = values[None, 3:]
                length = np.linalg.norm(dipole, axis=1)
                yield levels | {"dipole_moment": dipole, "dipole_magnitude": length}


def _in_order(folder: Path) -> list[Path]:
    """Return the SDF files by the first number in their names. Labels are matched by position."""
    first_numbers = {}
    for path in folder.glob("*"):
        if match := re.fullmatch(r"combined_mols_(\d+)_to_\d+\.sdf", path.name):
            first_numbers[path] = int(match[1])
    return sorted(first_numbers, key=lambda path: first_numbers[path])
