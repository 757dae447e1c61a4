"""What a model can be asked for, under which names, and in which units."""

from collections.abc import Collection
from typing import Any

from schnetpack import atomistic
from schnetpack import properties as keys
from schnetpack.datasets import QM9
from torch import nn

from ..heads.dipole import DipoleHead
from ..heads.forces import ForceHead
from ..heads.scalar import SpatialExtentHead, per_atom_key
from ..io.labels import DIPOLE, GIBBS, LABELS
from ..representation.ccn.network import CCN, NO_FORCES
from ..units import ase_unit, conversion, converts, to_ase
from .model_file import Description
from .shares import expose_shares

TOTAL_ENERGIES = (keys.energy, QM9.U0, QM9.U, QM9.H, QM9.G)
DERIVATIVES = frozenset({"forces", "stress", "hessian"})


def why_missing(name: str) -> str:
    """Why `Predictor.predict` leaves `name` out for some structures."""
    return f"{name} needs " + ("a cell with a volume" if name == "stress" else "pbc=False")


class Catalog:
    def __init__(self, description: Description, model: Any) -> None:
        """Where `model` can give the atoms' shares of its energy, it is made to."""
        self._description, self._on_graph = description, isinstance(model.representation, CCN)
        # ASE's name: the model's output, and the factor to ASE's units.
        self.outputs = {name: (name, to_ase(unit)) for name, unit in description.units.items()}
        self._need_origin: set[str] = set()
        self._units: dict[str, str] = {}  # where the kind of an output settles its unit in ASE
        self._energy = next((name for name in TOTAL_ENERGIES if name in self.outputs), None)
        for module in model.output_modules:
            self._register(module)
        # By a trained output's name, the name that it is served under.
        self.served = {name: name for name in description.units}
        if QM9.G in self.outputs and self._energy != QM9.G:  # to ASE, `free_energy` is the energy
            self.outputs[GIBBS], self.served[QM9.G] = self.outputs.pop(QM9.G), GIBBS
        self._trained = {self.served[name]: unit for name, unit in description.units.items()}
        if self._energy is not None:
            energy = self._energy, conversion(description.units[self._energy], "eV")
            self.outputs |= dict.fromkeys([self._energy, "energy", "free_energy"], energy)
            self._units |= dict.fromkeys([self._energy, "energy", "free_energy"], "eV")
            self._units |= {name: LABELS[name].unit for name in DERIVATIVES}
            if expose_shares(model, self._energy):
                self.outputs["energies"] = per_atom_key(self._energy), energy[1]
        smooth = self._energy is not None and not self._on_graph
        names = [*self.outputs, *(sorted(DERIVATIVES) if smooth else ())]
        self.units = {name: self._unit_of(name) for name in names}

    def _unit_of(self, name: str) -> str:
        if name in self._units or name in self._trained:
            return self._units.get(name) or ase_unit(self._trained[name])
        return LABELS[name].unit

    def _register(self, module: nn.Module) -> None:
        if isinstance(module, atomistic.Forces | ForceHead):
            self._energy = module.energy_key
            for name in module.model_outputs:
                self.outputs.pop(name, None)
        elif isinstance(module, SpatialExtentHead):
            self._need_origin.add(module.output_key)
        elif isinstance(module, atomistic.Polarizability):
            self._need_origin.add(module.polarizability_key)
        elif isinstance(module, DipoleHead):
            self._register_dipole(module.output_key, module.magnitude)
            if "dipole" in self._units:
                self.outputs["charges"] = keys.partial_charges, 1.0
        elif isinstance(module, atomistic.DipoleMoment):
            self._register_dipole(module.dipole_key, module.predict_magnitude)

    def _register_dipole(self, name: str, magnitude: bool) -> None:
        self._need_origin.add(name)
        unit = self._description.units.get(name)
        if name not in self.outputs or not converts(unit, DIPOLE.unit):
            return  # It stays in the unit of its labels, and under their name.
        # Trained on lengths alone, the vector and the charges could have either sign.
        for served in [name] if magnitude else [name, DIPOLE.name]:
            self.outputs[served] = name, to_ase(unit, DIPOLE.unit)
            self._units[served] = DIPOLE.unit

    def needs_origin(self, name: str) -> bool:
        return name in self.outputs and self.outputs[name][0] in self._need_origin

    @property
    def targets(self) -> dict[str, str | None]:
        """The properties that labels can be compared with, and the units that training had."""
        targets = dict(self._trained)
        if "dipole" in self.outputs:
            targets["dipole"] = targets.pop(self.outputs["dipole"][0])
        if self._energy is not None:
            targets["energy"] = targets[self._energy]
        return {name: unit for name, unit in targets.items() if name in self.units}

    @property
    def usual(self) -> list[str]:
        """The targets, and the derivatives unless training had only equilibrium structures."""
        more = ["charges"] + ["forces", "stress"] * (not self._description.equilibrium_only)
        return [name for name in self.units if name in self.targets or name in more]

    def refusal(self, names: Collection[str]) -> str | None:
        """Why the model cannot give all of `names`, if it cannot."""
        if not (unknown := set(names) - self.units.keys()):
            return None
        jumps = self._on_graph and unknown & DERIVATIVES
        reason = NO_FORCES if jumps else f"it predicts {', '.join(self.units)}"
        return f"the model does not predict {', '.join(sorted(unknown))}; {reason}"
