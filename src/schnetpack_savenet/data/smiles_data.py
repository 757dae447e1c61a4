"""The data module of `experiment=hcep` imports CSV files of SMILES and their targets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..io.bonds import HAS_BONDS, canonical_smiles, stated_bonds
from ..io.database import ASSIGNED, N_TEST, REPORT, database_writer, describe_own_labels
from ..io.electronic import CHARGE, MULTIPLICITY, state_of
from ..io.labels import Label
from ..io.own_labels import each_of, names_of
from ..io.partitions import Partitions, SplitField
from ..io.table import Table
from .database import Database
from .file_data import ImportedData
from .splits import Size


class SmilesData(ImportedData):
    """This data module imports tables of SMILES and their targets.

    Args:
        property_name: what the model calls the target, or a list for several.
        unit: that of the target, if it has one, or a list for several.
        smiles_column: by default the one with "smiles" in its name.
        target_column: by default the one called `property_name`, or the only other one.
        split_column: the one that says train, val or test; by default "split", or "none".
        by_name: whether each target must be the column of its name.
        options: the arguments of `ImportedData`.
    """

    num_val: Size
    num_test: Size

    def __init__(
        self,
        property_name: str | Sequence[str] = "target",
        unit: str | Sequence[str] | None = None,
        smiles_column: str | None = None,
        target_column: str | None = None,
        split_column: str | None = None,
        by_name: bool = False,
        **options: Any,
    ) -> None:
        units = each_of(names_of(property_name), unit, "the unit")
        self.units = {name: each or "" for name, each in units.items()}
        self.by_name = by_name or len(self.units) > 1
        self.smiles_column, self.target_column = smiles_column, target_column
        self.split_column = split_column
        settings: dict[str, Any] = {
            "property_name": property_name,
            "unit": unit,
            "smiles_column": smiles_column,
            "target_column": target_column,
            "split_column": split_column,
        }
        if self.by_name:
            settings |= {"property_name": list(units), "unit": list(units.values())}
        super().__init__("smiles", settings, **options)

    def split_sizes(self, database: Database) -> list[Size]:
        """Return the sizes of the training, validation and test sets.

        By default a tenth validates and as many test, unless the files assign those rows.
        """
        assigned = database.metadata.get(ASSIGNED, {})
        share = 0.1 if self.num_val is None else self.num_val
        if not assigned.get("val"):
            self.num_val = share
        if self.num_test is None and not (assigned.get("test") or database.metadata[N_TEST]):
            self.num_test = share
        return super().split_sizes(database)

    def write(self, path: Path) -> None:
        with database_writer(path, self.units) as (database, metadata):
            partitions = Partitions()
            counts, report = [], []
            for file in (*self.files, *self.test_files):
                n_rows, n_empty = self._add(database, file, metadata, partitions)
                counts.append(n_rows)
                report.append(f"{file}: {n_rows} molecules")
                if n_empty:
                    report[-1] += f"; left out {n_empty} rows whose target is empty"
            metadata |= {HAS_BONDS: True, N_TEST: sum(counts[len(self.files) :])}
            metadata |= describe_own_labels(Label(name, unit) for name, unit in self.units.items())
            metadata |= partitions.metadata() | {REPORT: "\n".join(report)}

    def _add(
        self, database: Any, file: Path, metadata: dict[str, Any], partitions: Partitions
    ) -> tuple[int, int]:
        """Write the file's rows, and return how many were written and how many have no target."""
        table = Table(file, self.smiles_column)
        split = SplitField(self.split_column)
        if split.is_given:
            table.column(self.split_column, [], "splits", "split")
        columns = [
            table.numbers(table.target_column(name, name if self.by_name else self.target_column))
            for name in self.units
        ]
        labels = [
            {name: np.array([x]) for name, x in zip(self.units, row, strict=True) if x is not None}
            for row in zip(*columns, strict=True)
        ]
        rows = tqdm(table.cells(), file.name, len(labels), leave=False, delay=2, disable=None)
        for (number, cells), label in zip(rows, labels, strict=True):
            if not label:
                continue
            try:
                atoms = table.molecule(cells)
                fields = dict(zip(table.columns, cells, strict=False))
                part = split.part_of(fields)
                stated = {name: text for name, text in fields.items() if text.strip()}
                multiplicity = state_of(atoms, stated | atoms.info, CHARGE).multiplicity
            except ValueError as error:
                raise ValueError(f"{file}, row {number}: {error}") from None
            data = label | stated_bonds(atoms)
            if charge := atoms.info[CHARGE]:
                data[CHARGE] = np.array([float(charge)])
                metadata["_property_unit_dict"][CHARGE] = "e"
            if multiplicity:
                data[MULTIPLICITY] = np.array([float(multiplicity)])
                metadata["_property_unit_dict"][MULTIPLICITY] = ""
            database.write(atoms, data=data)
            partitions.add(canonical_smiles(atoms.info["smiles"]).encode(), part)
        return len(labels) - labels.count({}), labels.count({})
