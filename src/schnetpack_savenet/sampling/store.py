"""Labelled trajectories go to disk as they come, so a killed run does not pay for them twice."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..files import atomic_write
from .trajectories import Labelled


class Store:
    """This is a folder of npz files, each of which holds a few consecutive trajectories.

    A file is named after its first trajectory's number, so writing one twice does no harm.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._since = time.monotonic()

    def size(self) -> tuple[int, float]:
        """Return the number of trajectories, and the seconds that they took."""
        n_trajectories, seconds = 0, 0.0
        for stored in self._files():
            n_trajectories += int(stored["count"])
            seconds += float(stored["seconds"])
        return n_trajectories, seconds

    def write(self, first: int, trajectories: Sequence[Labelled]) -> None:
        """Store trajectories from the number `first` on, with the time since the last ones."""
        arrays = {
            f"{number}.{name}": value
            for number, trajectory in enumerate(trajectories)
            for name, value in trajectory._asdict().items()
        }
        seconds, self._since = time.monotonic() - self._since, time.monotonic()
        with atomic_write(self._path(first)) as draft:
            np.savez(draft, count=len(trajectories), seconds=seconds, **arrays)

    def read(self) -> list[Labelled]:
        """Return all trajectories, in order."""
        trajectories = []
        for stored in self._files():
            for number in range(int(stored["count"])):
                fields = [stored[f"{number}.{name}"] for name in Labelled._fields]
                trajectories.append(Labelled(*fields))
        return trajectories

    def _files(self) -> Iterator[Mapping[str, Any]]:
        """Yield the open files in order, up to the first trajectory that is missing."""
        first = 0
        while self._path(first).exists():
            with np.load(self._path(first)) as stored:
                yield stored
                first += int(stored["count"])

    def _path(self, first: int) -> Path:
        return self._folder / f"from_{first:06}.npz"
