"""A predictor turns structures into arrays in ASE's units. Every interface goes through it."""

import logging
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress
from schnetpack import atomistic
from schnetpack import properties as keys
from schnetpack.model import NeuralNetworkPotential
from torch import nn

from ..compiler import NoKernelsError
from ..data.neighbors import SMALL, PairFinder
from ..heads.forces import LEAVES, forces_and_stress
from ..heads.stock import quantities_of, replace_heads
from ..keys import SCALARS
from ..protocols import needs_of
from ..replay import graph
from ..replay.padding import replayable
from ..units import conversion
from .catalog import DERIVATIVES, Catalog, Request
from .context import prediction_context
from .domain import Domain
from .energy import Energy, Tensors
from .model_file import Description
from .native import NativeSimulation
from .replay import ReplayedSimulation
from .skin import SKIN
from .structures import Arrays, Structure, cast_batch, join, join_with_pairs

log = logging.getLogger(__name__)

type Result = dict[str, Any]

_PAIRS_PER_BATCH = {"cpu": 20_000, "cuda": 500_000}
# Several structures with more atoms in all go batch by batch, and not as a simulation.
_MAX_SIMULATED_ATOMS = {"cpu": 2000, "cuda": 20_000}
_MAX_HESSIAN_ATOMS = 5000  # 1.8 GB


class _Lock:
    """Threads take turns at a predictor, which keeps its pairs. A copy has a lock of its own."""

    def __init__(self) -> None:
        self.own = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Lock, ()


class Predictor:
    """This runs a trained model on ASE's `Atoms`.

    Args:
        description: what the model's file says about it.
        model: the network, which is changed in place for inference.
        device: by default a CUDA GPU if there is one, else the CPU.
        dtype: "float32" or "float64"; by default that of the weights.
        domain: which structures to accept; by default the description decides.

    Attributes:
        properties: what the model predicts, under ASE's names where it has any.
        units: the unit of each of those.
        per_atom: those that have a value for each atom.
        energy: the part of the model that is compiled as one function, if there is one.
    """

    def __init__(
        self,
        description: Description,
        model: NeuralNetworkPotential,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        domain: Domain | None = None,
    ) -> None:
        self._needs = needs_of(model.representation)
        if self._needs.other_inputs:
            raise ValueError(
                "the model needs inputs that Atoms do not have; for N-body runs use ParticleModel"
            )
        self.description, self.model = description, model
        self.device = torch.device(device or _default_device())
        if self.device.type == "mps":
            raise ValueError("Apple's GPU lacks the float64 that energies need; use device='cpu'")
        self._batch_size = _PAIRS_PER_BATCH.get(self.device.type, _PAIRS_PER_BATCH["cpu"])
        self._max_simulated = _MAX_SIMULATED_ATOMS.get(self.device.type, 0)
        self.dtype = _precision(dtype or next(model.parameters()).dtype)
        self._length = conversion(description.distance_unit, "Ang")
        self._warned = False
        self._lock = _Lock()
        self.domain = domain or Domain(description)

        catalog = self._catalog = Catalog(description, model)
        self.properties = list(catalog.units)
        self.units = catalog.units
        self.per_atom = catalog.per_atom
        self.refusal = catalog.refusal
        self.served = catalog.served
        self.targets = catalog.targets
        self.usual_properties = catalog.usual
        self._neighbors = PairFinder(description.cutoff, SKIN / self._length)

        # Derivatives are taken only on demand, and in the same way for every model.
        model.input_modules = nn.ModuleList(
            each for each in model.input_modules if not isinstance(each, atomistic.Strain)
        )
        replace_heads(model, [head for head in model.output_modules if not _differentiates(head)])

        model.representation.to(self.dtype)
        for parameter in model.parameters():  # not the heads' buffers: offsets stay float64
            parameter.data = parameter.data.to(self.dtype)
        model.requires_grad_(False).to(self.device).eval()
        self.energy = self._native = self._replayed = None
        if "energy" in catalog.outputs:
            self.energy = Energy.of(model, catalog.outputs["energy"][0])
        reach = description.cutoff, self._neighbors.skin
        if graph.available(self.device) and replayable(model):
            self._replayed = ReplayedSimulation(self.device, *reach)
        elif self.energy and self.device.type == "cpu":
            self._native = NativeSimulation(self.energy, *reach)

    def predict(
        self, frames: Iterable[Atoms], properties: Collection[str] | None = None
    ) -> list[Result]:
        """Return each structure's `properties`, by default all but the Hessian, in order.

        What a structure does not have is left out: stress without a cell volume, and a dipole or
        spatial extent with periodic boundaries.
        """
        wanted = set(self.properties) - {"hessian"} if properties is None else set(properties)
        if refusal := self.refusal(wanted):
            raise ValueError(refusal)
        if self.description.equilibrium_only and wanted & DERIVATIVES and not self._warned:
            self._warned = True
            log.warning(
                "This model was trained on equilibrium structures alone. Its forces are the exact "
                "gradient of its energy, but are not fit for dynamics or relaxation."
            )
        frames = list(frames)
        with self._lock.own, prediction_context():
            if self._replayed and self.energy and not self.energy.potential.is_unchanged:
                self._replayed.forget()  # Its graph holds tables made from the old weights.
            results = self._simulate(frames, wanted) or []
            if not results:
                for group in self._groups(frames):
                    results += self._predict_group(group, wanted, frames, len(results))
            if "energy" in wanted:
                for atoms in frames:
                    self.domain.mention_open_zero(atoms)
            return results

    def features(self, frames: Sequence[Atoms]) -> torch.Tensor:
        """Return the scalar features of all the frames' atoms, (n_atoms, C), on the CPU."""
        parts = []
        with self._lock.own, prediction_context(), torch.no_grad():
            for group in self._groups(frames):
                batch = self._on_device(self._join(group))
                for module in (*self.model.input_modules, self.model.representation):
                    batch = module(batch)
                parts.append(batch[SCALARS].float().cpu())
        return torch.cat(parts)

    def _predict_group(
        self, group: Sequence[Structure], wanted: set[str], frames: Sequence[Atoms], first: int
    ) -> list[Result]:
        """Predict a batch that starts at `frames[first]`, in halves if the model refuses it.

        A CCN does so for one bad graph, or for too many in all.
        """
        if len(group) == 1:
            try:
                return self._results(group, wanted, self._arrays(group, wanted))
            except ValueError as error:
                raise _named(error, first, frames[first]) from None
        with suppress(ValueError):
            return self._results(group, wanted, self._arrays(group, wanted))
        half = len(group) // 2
        results = self._predict_group(group[:half], wanted, frames, first)
        return results + self._predict_group(group[half:], wanted, frames, first + half)

    def _simulate(self, frames: Sequence[Atoms], wanted: set[str]) -> list[Result] | None:
        """Return the results by one native call or by a CUDA graph, where those serve."""
        is_native = self._native is not None and self._native.energy.runs_natively
        if not (is_native or self._replayed) or "hessian" in wanted:
            return None
        if len(frames) != 1 and not 0 < sum(map(len, frames)) <= self._max_simulated:
            return None
        group = []
        for number, atoms in enumerate(frames):
            try:
                group.append(self._checked(atoms))
            except ValueError as error:
                raise _named(error, number, atoms) from None

        def plainly() -> Arrays:
            return self._arrays([each.with_pairs(self._neighbors) for each in group], wanted)

        request = self._catalog.request(frozenset(wanted), any(x.has_volume for x in group))
        arrays = None
        if self._replayed:
            arrays = self._replayed(group, request, partial(self._tensors, request), plainly)
        elif self._native:
            arrays = self._native(group, request)
        return None if arrays is None else self._results(group, wanted, arrays)

    def _groups(self, frames: Sequence[Atoms]) -> Iterator[list[Structure]]:
        """Yield the structures in their order, in groups that each fill a batch."""
        group, size = [], 0
        for number, atoms in enumerate(frames):
            try:
                group.append(self._structure(atoms, alone=len(frames) == 1))
            except ValueError as error:
                raise _named(error, number, atoms) from None
            size += group[-1].size
            if size >= self._batch_size:
                yield group
                group, size = [], 0
        if group:
            yield group

    def _checked(self, atoms: Atoms) -> Structure:
        conditions = self.domain.conditions_of(atoms)
        return Structure.of(atoms, self.description.distance_unit, conditions)

    def _structure(self, atoms: Atoms, alone: bool) -> Structure:
        """Return the checked structure, with its pairs unless the batch finds them sooner.

        One that comes `alone` is likely that of the last call, moved a little.
        """
        structure = self._checked(atoms)
        cutoff = self.description.cutoff
        if self._needs.stated_bonds:
            structure = structure.with_bonds(atoms)
        if not cutoff or not (alone or structure.is_periodic or len(atoms) > SMALL):
            return structure
        return structure.with_pairs(self._neighbors if alone else PairFinder(cutoff))

    def _join(self, group: Sequence[Structure]) -> Tensors:
        cutoff = self.description.cutoff
        return join_with_pairs(group, PairFinder(cutoff)) if cutoff else join(group)

    def _on_device(self, batch: Tensors) -> Tensors:
        return cast_batch({key: value.to(self.device) for key, value in batch.items()}, self.dtype)

    def _evaluate(self, batch: Tensors, differentiate: bool) -> tuple[Tensors, Tensors]:
        """Return the model's inputs, with what it added to them, and its outputs."""
        leaves = {key: batch[key].requires_grad_(differentiate) for key in LEAVES if key in batch}
        with torch.set_grad_enabled(differentiate or bool(self.model.required_derivatives)):
            outputs = self.model(batch)
        return batch | leaves, outputs  # a postprocessor may have put copies in their place

    def _tensors(self, request: Request, batch: Tensors) -> Tensors:
        """Return the results of a float64 batch, in float64 and in ASE's units."""
        batch, outputs = self._on_device(batch), None
        if self.energy and self.energy.runs_in_triton(self.device):
            with suppress(NoKernelsError):  # The model's own modules then say why.
                outputs = self.energy.by_triton(batch, request)
        if outputs is None:
            batch, outputs = self._evaluate(batch, request.has_derivatives)
            if request.has_derivatives:
                energy = outputs[self._catalog.outputs["energy"][0]]
                with torch.enable_grad():
                    outputs |= forces_and_stress(energy, batch, request.has_stress)
        return {
            name: outputs[key].detach().double() * factor for name, key, factor in request.sources
        }

    def _arrays(self, group: Sequence[Structure], wanted: set[str]) -> Arrays:
        request = self._catalog.request(frozenset(wanted), any(x.has_volume for x in group))
        tensors = self._tensors(request, self._join(group))
        return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}

    def _results(
        self, group: Sequence[Structure], wanted: set[str], arrays: Arrays
    ) -> list[Result]:
        """Divide the arrays of a batch among its structures, and add any Hessians."""
        if not np.isfinite(np.concatenate([[0], *arrays.values()], axis=None)).all():
            name = next(name for name, array in arrays.items() if not np.isfinite(array).all())
            raise FloatingPointError(f"the model gives NaN or infinity for {name}")

        results: list[Result] = [{} for _ in group]
        spans = list(pairwise(accumulate([each.n_atoms for each in group], initial=0)))
        for name, array in arrays.items():
            values: Any
            if (elements := self._catalog.elements.get(name)) is not None:
                numbers = np.concatenate([each.arrays[keys.Z] for each in group])
                array[~np.isin(numbers, elements)] = np.nan
            if len(array) != len(group) or name in self.per_atom:
                values = [array[start:stop] for start, stop in spans]
            else:
                values = array.tolist() if array.ndim == 1 else array
            plain = name != "stress" and not self._catalog.needs_origin(name)
            for result, value, structure in zip(results, values, group, strict=True):
                finished = value if plain else self._finish(name, value, structure)
                if finished is not None:
                    result[name] = finished
        if "hessian" in wanted:
            for result, structure in zip(results, group, strict=True):
                result["hessian"] = self._hessian(structure)
        return results

    def _finish(self, name: str, value: Any, structure: Structure) -> Any:
        """Return the stress or a property that needs an origin; None if the structure has none."""
        if name == "stress":
            return full_3x3_to_voigt_6_stress(value) if structure.has_volume else None
        if structure.is_periodic:
            return None
        # An ion's dipole depends on the origin, which was moved.
        is_vector = isinstance(value, np.ndarray) and value.shape == (3,)
        return value + structure.charge * structure.center if is_vector else value

    def _hessian(self, structure: Structure) -> np.ndarray:
        """Return the Hessian, (3 n_atoms, 3 n_atoms).

        Each copy of the structure in a batch yields one row per backward pass.
        """
        if structure.n_atoms > _MAX_HESSIAN_ATOMS:
            raise ValueError(
                f"a Hessian of {structure.n_atoms} atoms is past the limit of {_MAX_HESSIAN_ATOMS}"
            )
        key, factor = self._catalog.outputs["energy"]
        size = 3 * structure.n_atoms
        n_copies = max(1, min(size, self._batch_size // 2 // structure.size))
        copies = self._on_device(self._join([structure] * n_copies))
        batch, outputs = self._evaluate(copies, differentiate=True)
        hessian = np.empty((size, size))
        with torch.enable_grad():
            forces = forces_and_stress(outputs[key], batch, False, create_graph=True)[keys.forces]
            for start in range(0, size, n_copies):
                picked = forces.reshape(n_copies, size).diagonal(start)
                [rows] = torch.autograd.grad(picked.sum(), batch[keys.R], retain_graph=True)
                rows = rows.reshape(n_copies, size)[: len(picked)]
                hessian[start : start + len(picked)] = rows.numpy(force=True)
        return (hessian + hessian.T) * (-0.5 * factor / self._length**2)


def _default_device() -> str:
    """Return the GPU, unless there is none or this is a fork of a process that has touched it."""
    is_forked = torch.cuda._is_in_bad_fork()
    return "cuda" if not is_forked and torch.cuda.is_available() else "cpu"


def _named(error: ValueError, number: int, atoms: Atoms) -> ValueError:
    return ValueError(f"structure {number} ({atoms.get_chemical_formula() or 'empty'}): {error}")


def _precision(dtype: str | torch.dtype) -> torch.dtype:
    for each in (torch.float32, torch.float64):
        if str(each) in (str(dtype), f"torch.{dtype}"):
            return each
    raise ValueError(f"dtype is {dtype!r}, expected 'float32' or 'float64'")


def _differentiates(head: nn.Module) -> bool:
    return any(each.derivative_of for each in quantities_of(head))
