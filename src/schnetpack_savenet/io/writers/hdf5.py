"""Records are written as HDF5 here. The groups `structures` and `atoms` have a row for each."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..comments import as_json
from .record import Chunks, Record, Units

# A column has the first of these types that holds all its values. A missing number is NaN.
_TYPES = (bool, np.int64, float, object)
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2}
_BYTES_PER_COLUMN = 2**17  # at most, for the block and the index that HDF5 may add to it

type Piece = tuple[Mapping[str, np.ndarray], int]  # some columns, and their number of rows


def write(path: Path, chunks: Chunks, units: Units) -> None:
    """Write the records to an HDF5 file, a chunk at a time."""
    import h5py

    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        structures, atoms = file.create_group("structures"), file.create_group("atoms")
        for chunk in filter(None, chunks):
            wholes = [_whole(record) for record in chunk]
            parts = [_parts(record) for record in chunk if len(record.atoms)]
            _require_room(path, [*wholes, *parts])
            for group, pieces in ((structures, wholes), (atoms, parts)):
                _append(group, pieces)
                for name in group.keys() & units.keys():
                    group[name].attrs["unit"] = units[name]
            file.flush()


def _require_room(path: Path, pieces: Sequence[Piece]) -> None:
    """Try out whether the disk has room for the pieces. HDF5 crashes when a write fails."""
    arrays = [values for fields, _ in pieces for values in fields.values()]
    size = sum(len(str(each.flat[0])) if each.dtype == object else each.nbytes for each in arrays)
    n_columns = len({name for fields, _ in pieces for name in fields})
    with tempfile.TemporaryFile(dir=path.parent) as probe:
        probe.write(bytes(2 * size + 32 * len(arrays) + _BYTES_PER_COLUMN * n_columns))


def _whole(record: Record) -> Piece:
    atoms = record.atoms
    own = {"n_atoms": len(atoms), "cell": atoms.cell.array, "pbc": atoms.pbc}
    fields = {"source": record.origin} | record.info | own
    return {name: _row(value) for name, value in fields.items()}, 1


def _parts(record: Record) -> Piece:
    atoms = record.atoms
    return {"numbers": atoms.numbers, "positions": atoms.positions, **record.arrays}, len(atoms)


def _row(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray | np.generic | int | float) and np.size(value) in (1, 3, 6, 9):
        return np.asarray(value)[None]
    return np.array([value if isinstance(value, str) else as_json(value)], object)


def _append(group: Any, pieces: Sequence[Piece]) -> None:
    """Add the pieces' rows to the group's columns. A field of two shapes makes two columns."""
    shapes = {name: group[name].shape[1:] for name in group}
    columns: dict[str, list[tuple[int, np.ndarray]]] = {name: [] for name in group}
    start, n_rows = int(group.attrs.get("n_rows", 0)), 0
    for fields, length in pieces:
        for name, values in fields.items():
            name = name.replace("/", "_")
            while shapes.setdefault(name, values.shape[1:]) != values.shape[1:]:
                name += "_"
            columns.setdefault(name, []).append((n_rows, values))
        n_rows += length

    for name, parts in columns.items():
        ranks = [_rank(values.dtype) for _, values in parts]
        if name in group:
            ranks.append(_rank(group[name].dtype))
        has_gaps = sum(len(values) for _, values in parts) < n_rows or (start and name not in group)
        kind = _TYPES[max(*ranks, 2 if has_gaps else 0)]
        block = _blank(n_rows, shapes[name], kind)
        for position, values in parts:
            block[position : position + len(values)] = _cast(values, kind)
        dataset = _dataset(group, name, _blank(0, shapes[name], kind))
        dataset.resize(start + n_rows, axis=0)
        dataset[start:] = block
    group.attrs["n_rows"] = start + n_rows


def _rank(dtype: np.dtype[Any]) -> int:
    return _RANKS.get(dtype.kind, 3)


def _blank(n_rows: int, shape: tuple[int, ...], kind: type) -> np.ndarray:
    fill = "" if kind is object else np.nan if kind is float else 0
    return np.full((n_rows, *shape), fill, kind)


def _cast(values: np.ndarray, kind: type) -> np.ndarray:
    if kind is not object:
        return values.astype(kind)
    texts = values.astype(str)
    return np.where(np.isnan(values), "", texts) if values.dtype.kind == "f" else texts


def _dataset(group: Any, name: str, like: np.ndarray) -> Any:
    """Return the column `name` with the type of `like`, to which it is first widened if need be."""
    import h5py

    if name in group and _rank(group[name].dtype) == _rank(like.dtype):
        return group[name]
    kind = _TYPES[_rank(like.dtype)]
    earlier = _cast(group.pop(name)[:], kind).astype(kind) if name in group else like
    return group.create_dataset(
        name,
        data=earlier,
        dtype=h5py.string_dtype() if kind is object else kind,
        maxshape=(None, *like.shape[1:]),
        fillvalue=np.nan if kind is float else None,
    )
