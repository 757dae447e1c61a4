"""Structures with their predictions, written chunk by chunk. Each chunk is on disk when it ends."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ase.db
import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.calculator import all_properties
from ase.calculators.singlepoint import SinglePointCalculator

from ..data.importing.table import NUMBER
from ..inference.catalog import PER_ATOM

ERROR = "prediction_error"
_MAX_HELD_ROWS = 100_000
_COMPONENTS = {(3,): "x y z", (6,): "xx yy zz yz xz xy", (3, 3): "xx xy xz yx yy yz zx zy zz"}


@dataclass(frozen=True)
class Record:
    origin: str
    atoms: Atoms
    info: dict[str, Any]  # the input's fields and the predictions, for the whole structure
    arrays: dict[str, Any]  # the same, for each atom

    @classmethod
    def of(
        cls, origin: str, atoms: Atoms, result: Mapping[str, Any] | str, reserved: Iterable[str]
    ) -> "Record":
        """The input's fields with a `reserved` name get the prefix "ref_"."""
        arrays: dict[str, Any] = {
            k: v for k, v in atoms.arrays.items() if k not in ("numbers", "positions")
        }
        info, taken = dict(atoms.info), {name.lower() for name in (*reserved, ERROR)}
        taken |= {"free_energy"} if "energy" in taken else set()  # ASE may read it as the energy
        for fields in (info, arrays):
            for name in [each for each in fields if each.lower() in taken]:
                new = f"ref_{name}"
                while new in info or new in arrays:
                    new = f"ref_{new}"
                fields[new] = fields.pop(name)
        for name, value in ({ERROR: result} if isinstance(result, str) else result).items():
            (arrays if name in PER_ATOM else info)[name] = value
        return cls(origin, atoms, info, arrays)

    def for_ase(self) -> Atoms:
        """With ASE's standard properties in a calculator, where its writers look for them."""
        atoms, info, arrays = self.atoms.copy(), dict(self.info), dict(self.arrays)
        standard = {
            name: fields.pop(name)
            for fields in (info, arrays)
            for name in fields.keys() & all_properties
            if not isinstance(fields[name], str)
        }
        atoms.info = info
        atoms.arrays = {"numbers": atoms.numbers, "positions": atoms.positions, **arrays}
        atoms.calc = SinglePointCalculator(atoms, **standard)
        return atoms


type Chunks = Iterable[Sequence[Record]]
type Units = Mapping[str, str]  # of the predictions


def _write_xyz(path: Path, chunks: Chunks, units: Units) -> None:
    with path.open("w", encoding="utf-8") as file:
        for chunk in chunks:
            frames = [record.for_ase() for record in chunk]
            for atoms in frames:  # a frame's comment is one line
                texts = {k: v for k, v in atoms.info.items() if isinstance(v, str)}
                atoms.info |= {name: " ".join(text.splitlines()) for name, text in texts.items()}
            ase.io.write(file, frames, "extxyz", parallel=False)
            file.flush()


def _write_database(path: Path, chunks: Chunks, units: Units) -> None:
    database = ase.db.connect(path, type="db", use_lock_file=False)
    database.metadata = {"units": dict(units)}
    for chunk in chunks:
        with database:
            for record in chunk:
                atoms = record.for_ase()
                own = atoms.arrays.keys() - {"numbers", "positions"}
                data = {
                    k: v.item() if isinstance(v, np.generic) else v for k, v in atoms.info.items()
                }
                database.write(atoms, data=data | {name: atoms.arrays[name] for name in own})


def _write_csv(path: Path, chunks: Chunks, units: Units) -> None:
    """A row for each structure. Of per-atom values it has only the largest force."""
    with path.open("w", newline="", encoding="utf-8-sig") as file:  # the mark is for Excel
        writer, columns = csv.writer(file), list[str]()
        for rows in _from_a_success([dict(_cells(record)) for record in each] for each in chunks):
            if rows and not columns:
                columns = [*{name: None for row in rows for name in row if name != ERROR}, ERROR]
                writer.writerow(map(_as_text, [*columns, "other_fields"]))
            for row in rows:
                cells = [row.pop(name, "") for name in columns]
                writer.writerow(map(_as_text, [*cells, _json(row) if row else ""]))
            file.flush()


def _from_a_success(chunks: Iterator[list[dict[str, Any]]]) -> Iterator[list[dict[str, Any]]]:
    """The first chunks as one, up to one with a prediction: the header is made from it."""
    first: list[dict[str, Any]] = []
    try:
        for chunk in chunks:
            first += chunk
            if any(ERROR not in row for row in chunk) or len(first) > _MAX_HELD_ROWS:
                break
    except ValueError:
        yield first
        raise
    yield first
    yield from chunks


def _cells(record: Record) -> Iterator[tuple[str, Any]]:
    for name, value in [
        ("source", record.origin),
        ("formula", record.atoms.get_chemical_formula()),
    ]:
        yield f"_{name}" if name in record.info else name, value
    for name, value in record.info.items():
        if isinstance(value, np.ndarray) and (shape := value.squeeze().shape) in _COMPONENTS:
            names = (f"{name}_{each}" for each in _COMPONENTS[shape].split())
            yield from zip(names, value.ravel().tolist(), strict=True)
        elif isinstance(value, np.ndarray | np.generic) and value.size == 1:
            yield name, value.item()
        elif name != "bonds":
            yield name, value if isinstance(value, str | int | float) else _json(value)
    if "forces" in record.arrays:
        yield "max_force", float(np.linalg.norm(record.arrays["forces"], axis=1).max())


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula and not NUMBER.fullmatch(cell) else cell


def _json(value: Any) -> str:
    return json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))


def _write_hdf5(path: Path, chunks: Chunks, units: Units) -> None:
    """The groups `structures` and `atoms` have a row for each. A missing number is NaN."""
    import h5py

    with h5py.File(path, "w") as file:
        structures, atoms = file.create_group("structures"), file.create_group("atoms")
        for chunk in filter(None, chunks):
            wholes, parts = [], []
            for record in chunk:
                each = record.atoms
                own = {"n_atoms": len(each), "cell": each.cell.array, "pbc": each.pbc}
                whole = {name: np.asarray(value)[None] for name, value in own.items()}
                whole |= {k: _row(v) for k, v in record.info.items() if k not in own}
                wholes.append(({"source": _row(record.origin)} | whole, 1))
                arrays = {"numbers": each.numbers, "positions": each.positions, **record.arrays}
                parts.append((arrays, len(each)))
            for group, pieces in ((structures, wholes), (atoms, parts)):
                _append(group, pieces)
                for name in group.keys() & units.keys():
                    group[name].attrs["unit"] = units[name]
            file.flush()


def _row(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray | np.generic | int | float) and np.size(value) in (1, 3, 6, 9):
        return np.asarray(value)[None]
    return np.array([value if isinstance(value, str) else _json(value)], object)


def _append(group: Any, pieces: Sequence[tuple[Mapping[str, np.ndarray], int]]) -> None:
    """Each piece has columns, and its number of rows. A field of two shapes makes two columns."""
    import h5py

    start, n_rows = group.attrs.get("n_rows", 0), sum(n for _, n in pieces)
    blocks = {name: _blank(group[name], n_rows) for name in group}
    position = 0
    for columns, length in pieces:
        for name, values in columns.items():
            name, text = name.replace("/", "_"), values.dtype.kind not in "biuf"
            layout = values.shape[1:], text
            while (
                name in blocks and (blocks[name].shape[1:], blocks[name].dtype == object) != layout
            ):
                name += "_"
            if name not in blocks:
                exact = name in ("n_atoms", "numbers", "pbc")
                kind = h5py.string_dtype() if text else values.dtype if exact else float
                shape, fill = values.shape[1:], None if text or exact else np.nan
                group.create_dataset(
                    name, (0, *shape), kind, maxshape=(None, *shape), fillvalue=fill
                )
                blocks[name] = _blank(group[name], n_rows)
            blocks[name][position : position + length] = values.astype(str) if text else values
        position += length
    for name, block in blocks.items():
        group[name].resize(start + n_rows, axis=0)
        group[name][start:] = block
    group.attrs["n_rows"] = start + n_rows


def _blank(dataset: Any, n_rows: int) -> np.ndarray:
    fill = "" if dataset.dtype == object else dataset.fillvalue
    return np.full((n_rows, *dataset.shape[1:]), fill, dataset.dtype)


WRITERS = {
    ".xyz": _write_xyz,
    ".extxyz": _write_xyz,
    ".csv": _write_csv,
    ".db": _write_database,
    ".h5": _write_hdf5,
}
