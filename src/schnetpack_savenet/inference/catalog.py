"""The catalog says what a model can be asked for, under which names, and in which units."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from schnetpack import properties as keys
from schnetpack.datasets import QM9
from schnetpack.model import NeuralNetworkPotential

from ..heads.stock import all_quantities, expose_shares
from ..io.labels import DIPOLE, GIBBS, LABELS, is_per_atom
from ..keys import per_atom_key
from ..protocols import Quantity, needs_of
from ..units import ase_unit, conversion, converts, to_ase
from .model_file import Description

TOTAL_ENERGIES = (keys.energy, QM9.U0, QM9.U, QM9.H, QM9.G)
DERIVATIVES = frozenset({"forces", "stress", "hessian"})


def why_missing(name: str) -> str:
    """Say why `Predictor.predict` leaves `name` out for some structures."""
    return f"{name} needs " + ("a cell with a volume" if name == "stress" else "pbc=False")


class Request(NamedTuple):
    """This is what a prediction has to compute."""

    # Each has a name in ASE, the model's output, and the factor to ASE's unit.
    sources: tuple[tuple[str, str, float], ...]
    has_derivatives: bool
    has_stress: bool
    needs_other_heads: bool  # than the energy's


class Catalog:
    """This translates a model's outputs into ASE's names and units.

    Where `model` can give the atoms' shares of its energy, making a catalog has it do so.

    Attributes:
        outputs: by ASE's name, the model's output and the factor that converts it to ASE's units.
        served: by a trained output's name, the name that it is served under.
        units: the unit of everything that can be asked for, derivatives included.
        per_atom: those of them that have a value for each atom.
        elements: for those that only the atoms of some elements have, their atomic numbers.
    """

    def __init__(self, description: Description, model: NeuralNetworkPotential) -> None:
        self._description = description
        self._why_no_derivatives = needs_of(model.representation).why_no_derivatives
        self.outputs = {name: (name, to_ase(unit)) for name, unit in description.units.items()}
        self._requests: dict[tuple[frozenset[str], bool], Request] = {}
        self._need_origin: set[str] = set()
        self._units: dict[str, str] = {}  # where the kind of an output settles its unit in ASE
        self.elements: dict[str, Sequence[int]] = {}
        self._stated: dict[str, bool] = {}  # whether a head's output is per atom
        energies = (name for name in TOTAL_ENERGIES if converts(description.units.get(name), "eV"))
        self._energy = next(energies, None)
        for quantity in all_quantities(model):
            self._register(quantity)
        self.served = {name: name for name in description.units}
        if QM9.G in self.outputs and self._energy != QM9.G:  # to ASE, `free_energy` is the energy
            self.outputs[GIBBS] = self.outputs.pop(QM9.G)
            self.served[QM9.G] = GIBBS
        self._trained = {self.served[name]: unit for name, unit in description.units.items()}
        if self._energy is not None:
            to_ev = conversion(description.units[self._energy], "eV")
            for name in (self._energy, "energy", "free_energy"):
                self.outputs[name] = self._energy, to_ev
                self._units[name] = "eV"
            self._units |= {name: LABELS[name].unit for name in DERIVATIVES}
            if expose_shares(model, self._energy):
                self.outputs["energies"] = per_atom_key(self._energy), to_ev
        names = list(self.outputs)
        if self._energy is not None and not self._why_no_derivatives:
            names += sorted(DERIVATIVES)
        self.units = {name: self._unit_of(name) for name in names}
        self.per_atom = {name for name in names if self._stated.get(name, is_per_atom(name))}
        self.per_atom |= {"forces_std"}

    def request(self, wanted: frozenset[str], has_volume: bool) -> Request:
        """Return the request for these properties. `has_volume` says whether any cell has one."""
        if (wanted, has_volume) not in self._requests:
            sources = {name: self.outputs[name] for name in wanted & self.outputs.keys()}
            of_energy = {self._energy, per_atom_key(str(self._energy))}
            needs_other_heads = any(key not in of_energy for key, _ in sources.values())
            length = conversion(self._description.distance_unit, "Ang")
            has_stress = has_volume and "stress" in wanted
            for name, power in (("forces", 1), ("stress", 3)):
                if name in wanted and (name == "forces" or has_stress):
                    sources[name] = name, self.outputs["energy"][1] / length**power
            self._requests[wanted, has_volume] = Request(
                tuple((name, *sources[name]) for name in sorted(sources)),
                "forces" in wanted or has_stress,
                has_stress,
                needs_other_heads,
            )
        return self._requests[wanted, has_volume]

    def _unit_of(self, name: str) -> str:
        if name in self._units or name in self._trained:
            return self._units.get(name) or ase_unit(self._trained[name])
        return LABELS[name].unit

    def _register(self, quantity: Quantity) -> None:
        if quantity.derivative_of is not None:
            self._energy = quantity.derivative_of
            self.outputs.pop(quantity.key, None)
        elif quantity.per_atom or quantity.key not in LABELS:
            self._stated[quantity.key] = quantity.per_atom
        if quantity.elements is not None:
            self.elements[quantity.key] = quantity.elements
        if quantity.needs_origin:
            self._need_origin.add(quantity.key)
        if quantity.dipole is not None:
            self._register_dipole(quantity)

    def _register_dipole(self, quantity: Quantity) -> None:
        name = quantity.key
        unit = self._description.units.get(name)
        if name not in self.outputs or not converts(unit, DIPOLE.unit):
            return  # It stays in the unit of its labels, and under their name.
        # Trained on lengths alone, the vector and the charges could have either sign.
        is_vector = quantity.dipole == "vector"
        served_names = [name, DIPOLE.name] if is_vector else [name]
        for served in served_names:
            self.outputs[served] = name, to_ase(unit, DIPOLE.unit)
            self._units[served] = DIPOLE.unit
        if is_vector and quantity.charges_key:
            self.outputs["charges"] = quantity.charges_key, 1.0

    def needs_origin(self, name: str) -> bool:
        """Say whether `name` is made from the positions themselves, as a dipole is."""
        return name in self.outputs and self.outputs[name][0] in self._need_origin

    @property
    def targets(self) -> dict[str, str | None]:
        """Labels can be compared with these properties. Each has the unit that training had."""
        targets = dict(self._trained)
        if "dipole" in self.outputs:
            targets["dipole"] = targets.pop(self.outputs["dipole"][0])
        if self._energy is not None:
            targets["energy"] = targets[self._energy]
        return {name: unit for name, unit in targets.items() if name in self.units}

    @property
    def usual(self) -> list[str]:
        """These are the targets, any charges, and usually the forces and the stress.

        Those two are left out if training had only equilibrium structures.
        """
        more = ["charges"]
        if not self._description.equilibrium_only:
            more += ["forces", "stress"]
        return [name for name in self.units if name in self.targets or name in more]

    def refusal(self, names: Collection[str]) -> str | None:
        """Return why the model cannot give all of `names`, or None if it can."""
        unknown = set(names) - self.units.keys()
        if not unknown:
            return None
        reason = f"it predicts {', '.join(self.units)}"
        if self._why_no_derivatives and unknown & DERIVATIVES:
            reason = self._why_no_derivatives
        return f"the model does not predict {', '.join(sorted(unknown))}; {reason}"
