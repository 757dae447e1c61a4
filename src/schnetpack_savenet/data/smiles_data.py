"""The data module of `experiment=hcep`: CSV files of SMILES and a target."""

from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from .bonds import HAS_BONDS, stated_bonds
from .file_data import ImportedData
from .importing.table import Table
from .importing.writer import N_TEST
from .writing import database_writer


class SmilesData(ImportedData):
    def __init__(
        self,
        property_name: str = "target",
        unit: str | None = None,
        smiles_column: str | None = None,
        target_column: str | None = None,
        **options: Any,
    ) -> None:
        """
        Args:
            property_name: what the model calls the target.
            unit: that of the target, if it has one.
            smiles_column: by default the one with "smiles" in its name.
            target_column: by default the one called `property_name`, or the only other one.
            options: the arguments of `ImportedData`.
        """
        self.property_name, self.unit = property_name, unit or ""
        self.smiles_column, self.target_column = smiles_column, target_column
        if options.get("num_test") is None and not options.get("test_datapath"):
            options["num_test"] = options.get("num_val")
        super().__init__(["smiles", property_name, unit, smiles_column, target_column], **options)

    def write(self, path: Path) -> None:
        with database_writer(path, {self.property_name: self.unit}) as (database, metadata):
            units = metadata["_property_unit_dict"]
            counts = [self._add(database, file, units) for file in (*self.files, *self.test_files)]
            metadata |= {HAS_BONDS: True, N_TEST: sum(counts[len(self.files) :])}

    def _add(self, database: Any, file: Path, units: dict[str, str]) -> int:
        table = Table(file, self.smiles_column)
        labels = table.numbers(table.target_column(self.property_name, self.target_column))
        molecules = tqdm(table.molecules(), file.name, len(labels), leave=False, delay=2)
        for atoms, label in zip(molecules, labels, strict=True):
            data = {self.property_name: np.array([label]), **stated_bonds(atoms)}
            if charge := atoms.info["total_charge"]:
                data["total_charge"], units["total_charge"] = np.array([float(charge)]), "e"
            database.write(atoms, data=data)
        return len(labels)
