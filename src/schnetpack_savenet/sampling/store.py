"""Labelled trajectories go to disk as they come, so a killed run does not pay for them twice."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..files import atomic_write
from .trajectories import Labelled


class Store:
    """This is a folder of npz files, each of which holds a few consecutive trajectories."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._since = time.monotonic()

    def size(self) -> tuple[int, float]:
        """Return the number of trajectories, and the seconds that they took."""
        n_trajectories, seconds = 0, 0.0
        for path in self._files():
            with np.load(path) as stored:
                n_trajectories += int(stored["count"])
                seconds += float(stored["seconds"])
        return n_trajectories, seconds

    def append(self, trajectories: Sequence[Labelled]) -> None:
        """Add trajectories, with the time since the last were added."""
        arrays = {
            f"{number}.{name}": value
            for number, trajectory in enumerate(trajectories)
            for name, value in trajectory._asdict().items()
        }
        seconds, self._since = time.monotonic() - self._since, time.monotonic()
        with atomic_write(self._folder / f"{len(self._files()):06}.npz") as draft:
            np.savez(draft, count=len(trajectories), seconds=seconds, **arrays)

    def read(self) -> list[Labelled]:
        """Return all trajectories, in order."""
        trajectories = []
        for path in self._files():
            with np.load(path) as stored:
                for number in range(int(stored["count"])):
                    fields = [stored[f"{number}.{name}"] for name in Labelled._fields]
                    trajectories.append(Labelled(*fields))
        return trajectories

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*.npz"))
