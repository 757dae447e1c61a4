"""SchNetPack's ASE databases are read here."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase import Atoms
from schnetpack import properties
from schnetpack.data import ASEAtomsData
from schnetpack.data.atoms import AtomsDataError
from torch import Tensor

from ..files import digest
from ..io.bonds import BONDS, HAS_BONDS, HYDROGENS, N_BONDS
from ..io.database import WEIGHTED, own_labels_in
from ..io.electronic import CHARGE, MULTIPLICITY, lowest_multiplicity
from ..io.labels import BY_KEY, Label, weight_key
from ..units import conversion, to_ase


def _missing(name: str, row: Any, own: Mapping[str, Label]) -> np.ndarray | None:
    """Return what stands for a label that a row lacks, or None if nothing can."""
    if name == CHARGE:
        return np.zeros(1)
    if name == MULTIPLICITY:
        n_protons = row.numbers.sum() + np.sum(row.data.get(HYDROGENS, 0))
        return np.array(lowest_multiplicity(n_protons, row.data.get(CHARGE, 0.0)), float, ndmin=1)
    if name in own:
        return own[name].missing(len(row.numbers))
    label = BY_KEY.get(name)
    return label.missing(len(row.numbers)) if label and label.aliases else None


class Database(ASEAtomsData):
    """This is SchNetPack's data set, with float64 throughout and checked units.

    Its row ids may have gaps.

    Args:
        datapath: the database file.
        load_properties: the labels to read; by default all.
        property_units: for some labels, the unit to convert them to.
        distance_unit: the unit to convert lengths to.
    """

    def __init__(
        self,
        datapath: str | Path,
        load_properties: Sequence[str] | None = None,
        property_units: Mapping[str, str] | None = None,
        distance_unit: str | None = None,
    ) -> None:
        if not Path(datapath).is_file():  # connecting would create it
            raise FileNotFoundError(f"there is no database at {datapath}")
        try:
            super().__init__(str(datapath))
            with self.conn.managed_connection() as connection:  # ASE's select takes 0.2 ms a row
                rows = connection.execute("SELECT id FROM systems")
                self.ids = np.sort(np.fromiter((row_id for (row_id,) in rows), np.int64))
        except (AtomsDataError, sqlite3.DatabaseError) as error:
            raise ValueError(f"{datapath} is not a SchNetPack database: {error}") from error

        self.has_bonds = bool(self.metadata.get(HAS_BONDS))
        self.weighted: list[str] = self.metadata.get(WEIGHTED, [])
        self.own_labels = own_labels_in(self.metadata)
        self.require(load_properties or [])
        self.load_properties = list(load_properties or self.available_properties)
        for name, unit in (property_units or {}).items():
            self.require([name])
            self.conversions[name] = conversion(self._units[name], unit)
            self._units[name] = unit
        if distance_unit:
            self.distance_conversion = conversion(self.distance_unit, distance_unit)
            self.distance_unit: str = distance_unit

    def require(self, names: Sequence[str]) -> None:
        """Refuse any of `names` that is not a property of the database."""
        for name in names:
            if name not in self._units:
                raise ValueError(
                    f"{self.datapath} has no property {name!r}; it has {', '.join(self._units)}"
                )

    def __len__(self) -> int:
        return len(self.ids if self.subset_idx is None else self.subset_idx)

    @cached_property
    def digest(self) -> str:
        return digest(self.datapath)

    @property
    def atomrefs(self) -> dict[str, Tensor]:
        return {
            name: self.conversions[name] * torch.tensor(values, dtype=torch.float64).flatten()
            for name, values in self.metadata.get("atomrefs", {}).items()
        }

    def read(self, indices: Sequence[int]) -> Iterator[dict[str, Tensor]]:
        """Yield the untransformed structures at `indices`, over one connection."""
        with self.conn:
            for index in indices:
                yield self._get_properties(self.conn, index, self.load_properties)

    def atoms_of(self, row: Mapping[str, Tensor]) -> Atoms:
        """Return the structure of a row in Å, with its charge and spin and without its labels."""
        length = to_ase(self.distance_unit)
        return Atoms(
            row[properties.Z].numpy(),
            length * row[properties.R].numpy(),
            cell=length * row[properties.cell][0].numpy(),
            pbc=row[properties.pbc].numpy(),
            info={key: row[key].item() for key in (CHARGE, MULTIPLICITY) if key in row},
        )

    def _get_properties(
        self,
        conn: Any,
        idx: int,
        load_properties: Sequence[str],
        load_structure: bool = True,
        load_metadata: bool = False,
    ) -> dict[str, Any]:
        row = conn.get(int(self.ids[idx]))
        arrays = {
            properties.idx: np.array([idx]),
            properties.n_atoms: np.array([len(row.numbers)]),
            properties.Z: row.numbers.astype(np.int64),
            properties.R: row.positions * self.distance_conversion,
            properties.cell: row.cell[None] * self.distance_conversion,
            properties.pbc: np.array(row.pbc),
        }
        data = row.data
        if self.has_bonds:
            arrays |= {key: np.array(data[key], np.int64) for key in (BONDS, N_BONDS, HYDROGENS)}
        for name in load_properties:
            if name in data:
                arrays[name] = np.array(data[name], np.float64, ndmin=1) * self.conversions[name]
                if label := self.own_labels.get(name):
                    arrays[name] = label.whole_or_missing(arrays[name], len(row.numbers))
                elif not np.isfinite(arrays[name]).all():
                    raise ValueError(f"{name!r} is not finite in row {row.id} of {self.datapath}")
            elif (missing := _missing(name, row, self.own_labels)) is not None:
                arrays[name] = missing
            else:
                raise ValueError(f"row {row.id} of {self.datapath} lacks the property {name!r}")
            if name in self.weighted:  # with a weight for each of the label's rows
                weight = data.get(weight_key(name), 1.0)
                arrays[weight_key(name)] = np.full(len(arrays[name]), weight, np.float64)
        sample = {key: torch.from_numpy(value) for key, value in arrays.items()}
        return {**sample, "metadata": row.key_value_pairs} if load_metadata else sample
