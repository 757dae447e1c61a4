"""The cache stores transformed structures column by column, and maps them into memory.

A cache is a folder. For column n, `n.values.npy` joins the arrays of all structures, and
`n.starts.npy` says where each begins. Integers are stored in the narrowest type that holds them,
and a column of zeros, such as the cell offsets of molecules, has no values.
"""

import io
import json
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from schnetpack import properties
from torch import Tensor

from ..files import atomic_write

LAYOUT_VERSION = 1

type Batch = dict[str, Tensor]
type Chunk = dict[str, tuple[NDArray[Any], NDArray[np.int64]]]


def pack(samples: Sequence[Batch]) -> Chunk:
    """Return, for each key, the joined arrays of `samples` and their lengths."""
    chunk = {}
    for key in samples[0]:
        arrays = [sample[key].numpy() for sample in samples]
        chunk[key] = np.concatenate(arrays), np.array([len(array) for array in arrays])
    return chunk


def write(folder: Path, chunks: Iterable[Chunk]) -> None:
    """Store `chunks`, holding only one of them in memory."""
    with atomic_write(folder) as draft:
        draft.mkdir()
        columns: dict[str, _ColumnWriter] = {}
        for chunk in chunks:
            for key, (values, lengths) in chunk.items():
                if key not in columns:
                    columns[key] = _ColumnWriter(draft, len(columns), values)
                columns[key].append(values, lengths)
        index = {key: column.finish() for key, column in columns.items()}
        (draft / "columns.json").write_text(json.dumps(index))


def _save(path: Path, array: NDArray[Any]) -> None:
    """Save an array through Python's own file, which unlike NumPy says why a write fails."""
    contents = io.BytesIO()
    np.save(contents, array)
    path.write_bytes(contents.getbuffer())


class _ColumnWriter:
    """This saves each chunk of a column as a part, and joins the parts at the end."""

    def __init__(self, folder: Path, number: int, first: NDArray[Any]) -> None:
        self.folder, self.number = folder, number
        self.dtype, self.shape = first.dtype, first.shape[1:]
        self.lengths: list[NDArray[Any]] = []
        self.parts: list[tuple[int, Path, np.dtype[Any]]] = []
        self.size = 0

    def append(self, values: NDArray[Any], lengths: NDArray[np.int64]) -> None:
        if values.any():
            if values.dtype.kind == "i":
                low, high = int(values.min()), int(values.max())
                # A signed type holds `high` if it holds -high - 1.
                extreme = min(low, -high - 1) if low < 0 else high
                values = values.astype(np.min_scalar_type(extreme))
            path = self.folder / f"{self.number}.part{len(self.parts)}.npy"
            _save(path, values)
            self.parts.append((self.size, path, values.dtype))
        self.lengths.append(lengths.astype(np.min_scalar_type(lengths.max())))
        self.size += len(values)

    def finish(self) -> dict[str, Any]:
        starts = np.concatenate([[0], *self.lengths], dtype=np.int64).cumsum()
        _save(self.folder / f"{self.number}.starts.npy", starts)
        if self.parts:
            path = self.folder / f"{self.number}.values.npy"
            dtype = np.result_type(*(dtype for *_, dtype in self.parts))
            header = {"descr": dtype.str, "fortran_order": False, "shape": (self.size, *self.shape)}
            row_size = dtype.itemsize * math.prod(self.shape)
            # The file is not mapped: on a full disk, a write to a mapped page kills the process.
            with path.open("wb") as file:
                np.lib.format.write_array_header_1_0(file, header)
                first = file.tell()
                for start, part, _ in self.parts:
                    file.seek(first + start * row_size)
                    file.write(np.ascontiguousarray(np.load(part), dtype).data)
                    part.unlink()
                file.truncate(first + self.size * row_size)  # what was passed over is zero
        return {"dtype": self.dtype.name, "shape": self.shape, "zero": not self.parts}


@dataclass(frozen=True)
class _Column:
    starts: NDArray[np.int64]
    values: NDArray[Any] | None
    dtype: str
    shape: tuple[int, ...]

    def gather(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        """Return the joined arrays of the structures at `rows`, in their original type."""
        starts, stops = self.starts[rows], self.starts[rows + 1]
        lengths = stops - starts
        if self.values is None:
            return np.zeros((lengths.sum(), *self.shape), self.dtype)
        if (lengths == 1).all():
            return self.values[starts].astype(self.dtype, copy=False)
        pieces = [self.values[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
        return np.concatenate(pieces, dtype=self.dtype)


class Cache:
    """This reads the folder that `write` made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.columns: dict[str, _Column] = {}
        index = json.loads((folder / "columns.json").read_text())
        for number, (key, entry) in enumerate(index.items()):
            values = None if entry["zero"] else self._map(f"{number}.values.npy")
            starts = self._map(f"{number}.starts.npy")
            self.columns[key] = _Column(starts, values, entry["dtype"], tuple(entry["shape"]))

    def _map(self, name: str) -> NDArray[Any]:
        # It becomes a plain array, since np.memmap's own slicing is several times slower.
        return np.asarray(np.load(self.folder / name, mmap_mode="r"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.folder,)

    def structure(self, row: int) -> Batch:
        """Return one structure, as SchNetPack's transforms take it."""
        rows = np.array([row])
        return {key: torch.from_numpy(column.gather(rows)) for key, column in self.columns.items()}

    def batch(self, rows: NDArray[np.int64], keys: Collection[str] | None = None) -> Batch:
        """Return the structures at `rows`, or just their `keys`, joined as SchNetPack would."""
        wanted = self.columns if keys is None else {*keys, properties.n_atoms} & set(self.columns)
        arrays = {key: self.columns[key].gather(rows) for key in wanted}
        n_atoms = arrays[properties.n_atoms]
        arrays[properties.idx_m] = np.repeat(np.arange(len(rows)), n_atoms)
        if properties.idx_i in arrays:
            starts = self.columns[properties.idx_i].starts
            first_atom = np.repeat(n_atoms.cumsum() - n_atoms, starts[rows + 1] - starts[rows])
            for key in (properties.idx_i, properties.idx_j):
                arrays[f"{key}_local"] = arrays[key]
                arrays[key] = arrays[key] + first_atom
        return {key: torch.from_numpy(array) for key, array in arrays.items()}
