"""A simulation stays on the GPU from step to step.

While the same atoms come back, their pairs within the cutoff plus a skin stay on the device, and
the whole prediction is one CUDA graph. A step then sends the positions and cells in one transfer,
and fetches all results in another.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from schnetpack import properties as keys
from torch import Tensor

from ..data.neighbors import PairFinder
from ..replay.graph import N_CHECKS, FastPath, Graph, require_close
from ..replay.padding import SHIFTS, Padded, Sizes
from .skin import are_covered
from .structures import Arrays, Structure, join

type Evaluate = Callable[[dict[str, Tensor]], dict[str, Tensor]]

# Recording takes as long as several plain steps, so it waits for signs of a simulation.
_CALLS_BEFORE_RECORDING = 3
# Under this many atoms, the host finds the pairs sooner than a search on the GPU would be compiled.
_ATOMS_TO_SEARCH_ON_DEVICE = 1000


class _Recording:
    """This holds the graph for structures whose pairs fit in `padded`."""

    def __init__(self, padded: Padded, evaluate: Evaluate) -> None:
        self.padded = padded
        self.n_checks = 0
        tensors = padded.tensors
        self.geometry = torch.cat([tensors[keys.R], tensors[keys.cell].flatten(0, 1)])
        self.staging = torch.empty_like(
            self.geometry, device="cpu", pin_memory=self.geometry.is_cuda
        )
        self.graph = Graph(self.geometry.device, partial(_step, tensors, self.geometry, evaluate))

    def __call__(self, structures: Sequence[Structure]) -> tuple[Arrays, float]:
        """Return the results, and the shortest distance between two atoms."""
        parts = [each.arrays[keys.R] for each in structures]
        parts += [each.arrays[keys.cell][0] for each in structures]
        np.concatenate(parts, out=self.staging.numpy())
        self.geometry.copy_(self.staging, non_blocking=True)
        joined, shapes = self.graph.play()
        values = joined.to("cpu", copy=True).numpy()
        ends = np.cumsum([shape.numel() for shape in shapes.values()])
        *pieces, shortest = np.split(values, ends)
        arrays = {key: part.reshape(shapes[key]) for key, part in zip(shapes, pieces, strict=True)}
        return arrays, shortest[0]


def _step(
    fixed: dict[str, Tensor], geometry: Tensor, evaluate: Evaluate, _: None
) -> tuple[Tensor, dict[str, torch.Size]]:
    """Return all results and then the shortest distance in one tensor, and the results' shapes."""
    batch = {key: value.detach() for key, value in fixed.items()}
    n_atoms = len(batch[keys.Z])
    i, j = batch[keys.idx_i], batch[keys.idx_j]
    positions = geometry[:n_atoms].clone()
    cells = geometry[n_atoms:].view(-1, 3, 3)
    lattices = cells if len(cells) == 1 else cells[batch[keys.idx_m][i]]
    offsets = batch[keys.offsets] + (batch.pop(SHIFTS)[:, :, None] * lattices).sum(dim=1)
    shortest = torch.linalg.vector_norm(positions[j] - positions[i] + offsets, dim=1).min()
    results = evaluate(batch | {keys.R: positions, keys.cell: cells, keys.offsets: offsets})
    joined = torch.cat([each.flatten() for each in (*results.values(), shortest)])
    return joined, {name: each.shape for name, each in results.items()}


class ReplayedSimulation:
    """This records a prediction as a CUDA graph once the same atoms keep coming back."""

    def __init__(self, device: torch.device, cutoff: float, skin: float) -> None:
        self.device, self.cutoff, self.skin = device, cutoff, skin
        self.path = FastPath("Replaying predictions as a CUDA graph")
        self.search_path = FastPath("Searching for neighbours on the GPU")
        self._finder = PairFinder(cutoff + skin)
        self._system: Hashable = None
        self._n_calls = 0
        self._recording: _Recording | None = None
        self._searched: Sequence[Structure] = ()  # as they were when their pairs were listed

    def __reduce__(self) -> tuple[Any, ...]:
        return ReplayedSimulation, (self.device, self.cutoff, self.skin)

    def forget(self) -> None:
        """Drop the graph, and wait anew for signs of a simulation."""
        self._system, self._n_calls, self._recording = None, 0, None

    def __call__(
        self,
        structures: Sequence[Structure],
        request: Hashable,
        evaluate: Evaluate,
        plainly: Callable[[], Arrays],
    ) -> Arrays | None:
        """Return the results, or None where the caller has to predict without a graph.

        Args:
            structures: without their pairs.
            request: what stays the same for as long as `evaluate` does.
            evaluate: from a float64 batch to float64 results.
            plainly: gives the same results without a graph.
        """
        system = request, *(each.identity for each in structures)
        if system != self._system:
            self.forget()
            self._system = system
        self._n_calls += 1
        if self._n_calls <= _CALLS_BEFORE_RECORDING or not self.path.works:
            return None

        listed = None
        if self._recording is None or not are_covered(
            structures, self._searched, self.cutoff, self.skin
        ):
            try:
                listed = self._with_pairs(structures)
            except ValueError:  # the plain way says which structure is at fault
                return None
        with self.path.attempt():
            if listed is not None:
                self._load(listed, evaluate)
                self._searched = structures
            return self._replay(structures, plainly)
        self._recording = None
        return None

    def _load(self, batch: dict[str, Tensor], evaluate: Evaluate) -> None:
        sizes = Sizes.of(batch)
        if self._recording is not None and sizes.fits(self._recording.padded.room):
            self._recording.padded.load(batch)
        else:
            self._recording = None  # frees the old graph first
            padded = Padded(batch, sizes.with_room(same_atoms=True), self.cutoff)
            self._recording = _Recording(padded, evaluate)

    def _replay(
        self, structures: Sequence[Structure], plainly: Callable[[], Arrays]
    ) -> Arrays | None:
        assert self._recording is not None
        arrays, shortest = self._recording(structures)
        if shortest < self._finder.min_distance:
            return None
        if self._recording.n_checks < N_CHECKS:
            self._recording.n_checks += 1
            for name, want in plainly().items():
                # The slack is for what symmetry cancels, such as the forces in a perfect crystal.
                slack = 1e-4 * want.size**0.5
                got = torch.from_numpy(arrays[name])
                require_close(got, torch.from_numpy(want), 1e-4, slack)
        return arrays

    def _with_pairs(self, structures: Sequence[Structure]) -> dict[str, Tensor]:
        """Return a batch on the device, whose offsets are zero and stand in `SHIFTS` instead."""
        batch = {key: value.to(self.device) for key, value in join(structures).items()}
        found = []
        first = 0
        for each in structures:
            pairs, shifts = self._search(each)
            found.append(torch.cat([pairs + first, shifts], dim=1))
            first += each.n_atoms
        table = torch.cat(found)
        shifts = table[:, 2:].double()
        batch |= {keys.idx_i: table[:, 0], keys.idx_j: table[:, 1]}
        return batch | {SHIFTS: shifts, keys.offsets: torch.zeros_like(shifts)}

    def _search(self, structure: Structure) -> tuple[Tensor, Tensor]:
        positions, cell, pbc = structure.geometry
        box = self._finder.checked_box(positions, cell, pbc)

        def search_on(device: torch.device) -> tuple[Tensor, Tensor]:
            points = torch.tensor(positions, device=device)
            lattice = torch.tensor(box, device=device)
            pairs, shifts = self._finder.search(points, lattice, pbc, "PS")
            return pairs.to(self.device, torch.int64), shifts.to(self.device, torch.int64)

        if structure.n_atoms >= _ATOMS_TO_SEARCH_ON_DEVICE and self.search_path.works:
            with self.search_path.attempt():
                return search_on(self.device)
        return search_on(torch.device("cpu"))
