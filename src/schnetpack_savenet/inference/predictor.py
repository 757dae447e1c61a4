"""Structures in, arrays in ASE's units out. Every interface goes through here."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress
from schnetpack import atomistic
from schnetpack import properties as keys
from schnetpack.datasets import QM9
from torch import Tensor, nn

from ..heads.dipole import DipoleHead
from ..heads.scalar import SpatialExtentHead, per_atom_key
from ..units import conversion, to_ase
from . import model_file, structures
from .model_file import Description

log = logging.getLogger(__name__)

type Result = dict[str, Any]

_TOTAL_ENERGIES = (keys.energy, QM9.U0, QM9.U, QM9.H, QM9.G)
_DERIVATIVES = ("forces", "stress")
_PAIRS_PER_BATCH = 20_000


def load_model(
    path: str | os.PathLike[str],
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    trusted: Collection[type] = (),
) -> "Predictor":
    """Open a trained model. No code in the file is run.

    Args:
        path: a run folder, its `model.safetensors`, a `.ckpt` file or `best_model`.
        device: by default a CUDA GPU if there is one, else the CPU.
        dtype: "float32" or "float64"; by default the precision of training.
        trusted: classes of your own that the model is built from.
    """
    with torch.inference_mode(False):
        return Predictor(*model_file.load(path, trusted), device, dtype)


class Predictor:
    """A trained model. `properties` lists what it predicts, under ASE's names where it has any."""

    def __init__(
        self,
        description: Description,
        model: Any,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
    ) -> None:
        self.description, self.model = description, model
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.dtype = _precision(dtype or next(model.parameters()).dtype)
        self._length = conversion(description.distance_unit, "Ang")
        self._warned = False

        # ASE's name: the model's output, and the factor to ASE's units.
        self._outputs = {name: (name, to_ase(unit)) for name, unit in description.units.items()}
        self._needs_origin: set[str] = set()
        self._energy = next((name for name in _TOTAL_ENERGIES if name in self._outputs), None)
        for module in model.output_modules:
            self._register(module)
        if self._energy is not None:
            energy = self._energy, conversion(description.units[self._energy], "eV")
            self._outputs |= {"energy": energy, "free_energy": energy}
            if per_atom_key(self._energy) in model.model_outputs:
                self._outputs["energies"] = per_atom_key(self._energy), energy[1]
        self.properties = [*self._outputs, *(_DERIVATIVES if self._energy else ())]

        # `_derivatives` takes their place: it runs only on demand, and is right for any cell.
        model.input_modules = _without(model.input_modules, atomistic.Strain)
        model.output_modules = _without(model.output_modules, atomistic.Forces)
        model.required_derivatives = None
        model.collect_derivatives()
        model.collect_outputs()

        model.representation.to(self.dtype)
        for parameter in model.parameters():  # not the heads' buffers: offsets stay float64
            parameter.data = parameter.data.to(self.dtype)
        model.requires_grad_(False).to(self.device).eval()

    def _register(self, module: nn.Module) -> None:
        if isinstance(module, atomistic.Forces):
            self._outputs.pop(module.force_key, None)
            self._outputs.pop(module.stress_key, None)
            # Forces alone fix the energy up to a constant, but leave its unit unstated.
            if module.energy_key in self._outputs:
                self._energy = module.energy_key
        elif isinstance(module, SpatialExtentHead):
            self._needs_origin.add(module.output_key)
        elif isinstance(module, DipoleHead):
            self._register_dipole(module.output_key, module.magnitude)
            if "dipole" in self._outputs:
                self._outputs["charges"] = keys.partial_charges, 1.0
        elif isinstance(module, atomistic.DipoleMoment):
            self._register_dipole(module.dipole_key, module.predict_magnitude)

    def _register_dipole(self, name: str, magnitude: bool) -> None:
        self._needs_origin.add(name)
        # Trained on lengths alone, the vector and the charges could have either sign.
        if not magnitude and name in self._outputs:
            self._outputs["dipole"] = self._outputs[name]

    def predict(
        self, frames: Iterable[Atoms], properties: Collection[str] | None = None
    ) -> list[Result]:
        """For each structure, its `properties` (by default all), in order.

        What a structure does not have is left out: stress without a cell volume, and a dipole or
        spatial extent with periodic boundaries.
        """
        wanted = set(self.properties if properties is None else properties)
        if unknown := wanted - set(self.properties):
            raise ValueError(
                f"the model does not predict {', '.join(sorted(unknown))}; "
                f"it predicts {', '.join(self.properties)}"
            )
        if self.description.equilibrium_only and wanted & {*_DERIVATIVES} and not self._warned:
            self._warned = True
            log.warning(
                "This model was trained on equilibrium structures alone. Its forces are the exact "
                "gradient of its energy, but are not fit for dynamics or relaxation."
            )
        with torch.inference_mode(False):
            return [each for group in self._groups(frames) for each in self._run(*group, wanted)]

    def _groups(self, frames: Iterable[Atoms]) -> Iterator[tuple[list[Atoms], dict[str, Tensor]]]:
        group, arrays, size = [], [], 0
        for number, atoms in enumerate(frames):
            try:
                arrays.append(structures.to_arrays(atoms, self.description))
            except ValueError as error:
                formula = atoms.get_chemical_formula() or "empty"
                raise ValueError(f"structure {number} ({formula}): {error}") from None
            group.append(atoms.copy())  # an iterator may yield one object again and again
            size += len(atoms) + len(arrays[-1][keys.idx_i])
            if size >= _PAIRS_PER_BATCH:
                yield group, structures.join(arrays)
                group, arrays, size = [], [], 0
        if group:
            yield group, structures.join(arrays)

    def _run(
        self, frames: Sequence[Atoms], batch: dict[str, Tensor], wanted: set[str]
    ) -> list[Result]:
        batch = {k: v.to(self.device) for k, v in structures.narrow(batch, self.dtype).items()}
        differentiate = bool(wanted & {*_DERIVATIVES})
        leaves = [batch[key].requires_grad_(differentiate) for key in (keys.R, keys.offsets)]
        with torch.set_grad_enabled(differentiate or bool(self.model.required_derivatives)):
            outputs = self.model(batch)
            arrays = self._derivatives(outputs, batch, leaves) if differentiate else {}
        for name in wanted & self._outputs.keys():
            key, factor = self._outputs[name]
            arrays[name] = outputs[key].double().numpy(force=True) * factor
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise FloatingPointError(f"the model gives NaN or infinity for {name}")

        ends = np.cumsum([len(atoms) for atoms in frames])
        return [
            self._result(atoms, arrays, wanted, number, slice(end - len(atoms), end), len(frames))
            for number, (atoms, end) in enumerate(zip(frames, ends, strict=True))
        ]

    def _derivatives(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor], leaves: list[Tensor]
    ) -> dict[str, np.ndarray]:
        """Forces, and dE/d(strain) in place of the stress."""
        key, factor = self._outputs["energy"]
        by_position, by_pair = torch.autograd.grad(outputs[key].sum(), leaves)
        arrays = {"forces": by_position.double().numpy(force=True) * (-factor / self._length)}
        if batch[keys.cell].any():
            # An offset is added to its pair's vector, so both have the same gradient.
            products = batch[keys.Rij].detach().double()[:, :, None] * by_pair.double()[:, None]
            virials = products.new_zeros(len(batch[keys.n_atoms]), 3, 3)
            virials.index_add_(0, batch[keys.idx_m][batch[keys.idx_i]], products)
            arrays["stress"] = virials.numpy(force=True) * factor
        return arrays

    def _result(
        self,
        atoms: Atoms,
        arrays: dict[str, np.ndarray],
        wanted: set[str],
        number: int,
        own_atoms: slice,
        n_structures: int,
    ) -> Result:
        result = {}
        for name in (name for name in self.properties if name in wanted and name in arrays):
            array, source = arrays[name], self._outputs.get(name, (name,))[0]
            per_atom = name in ("forces", "energies", "charges") or len(array) != n_structures
            value = array[own_atoms] if per_atom else array[number]
            if name == "stress":
                if atoms.cell.volume < 1e-12:
                    continue
                value = full_3x3_to_voigt_6_stress(value) / atoms.cell.volume
            elif source in self._needs_origin:
                if atoms.pbc.any():
                    continue
                if value.shape == (3,):  # an ion's dipole depends on the origin, which was moved
                    charge = structures.conditions_of(atoms)[keys.total_charge]
                    value = value + charge * structures.center_of(atoms)
            result[name] = float(value) if value.ndim == 0 else value
        return result


def _precision(dtype: str | torch.dtype) -> torch.dtype:
    for each in (torch.float32, torch.float64):
        if str(each) in (str(dtype), f"torch.{dtype}"):
            return each
    raise ValueError(f"dtype is {dtype!r}, expected 'float32' or 'float64'")


def _without(modules: nn.ModuleList, kind: type) -> nn.ModuleList:
    return nn.ModuleList(module for module in modules if not isinstance(module, kind))
