"""A source of labels is named by a string, so that any process can make its calculator."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from ..io.electronic import count_protons, lowest_multiplicity, state_of

XTB = "xtb"
_HEAVIEST_IN_XTB = 86
_XTB_ACCURACY = 10  # This saves a third of the time, and changes forces by 0.5 meV/Å.


@dataclass(frozen=True)
class Labeller:
    """This is GFN2-xTB, or the ASE calculator that a function of the user's returns.

    Attributes:
        name: "xtb", or `module:callable`.
        folder: where to look for that module first.
    """

    name: str
    folder: str = "."

    @property
    def is_xtb(self) -> bool:
        return self.name == XTB

    @property
    def title(self) -> str:
        return "GFN2-xTB" if self.is_xtb else self.name

    def obstacle(self, heaviest_element: int) -> str | None:
        """Say why xTB cannot be used, if it cannot. A user's calculator speaks for itself."""
        if not self.is_xtb:
            return None
        if find_spec("tblite") is None:
            return "the package tblite is not installed"
        return "it has no elements past radon" if heaviest_element > _HEAVIEST_IN_XTB else None

    def require(self) -> None:
        """Raise an error if the calculator cannot be found."""
        if not self.is_xtb:
            users_function(self.name, self.folder)
        elif reason := self.obstacle(1):
            raise ValueError(reason)

    def attach(self, atoms: Atoms, unpairs_a_bond: bool = False, is_shared: bool = True) -> None:
        """Give `atoms` the calculator, and tell it the charge and the spin that they state.

        With `unpairs_a_bond`, xTB gets two more unpaired electrons, and their exchange energy.
        Unless it `is_shared`, a calculator of the user's is made anew, as threads need.
        """
        state = state_of(atoms)
        charge = state.charge or 0
        multiplicity = state.multiplicity or int(lowest_multiplicity(count_protons(atoms), charge))
        if self.is_xtb:
            from tblite.ase import TBLite

            settings: dict[str, Any] = {
                "charge": charge,
                "multiplicity": multiplicity,
                "accuracy": _XTB_ACCURACY,
                "verbosity": 0,
            }
            if unpairs_a_bond:
                settings |= {"multiplicity": multiplicity + 2, "spin_polarization": 1.0}
            atoms.calc = TBLite(method="GFN2-xTB", **settings)
        else:
            # Foundation models read the first two names, and other calculators the initial values.
            atoms.info["charge"] = round(charge) if charge % 1 == 0 else charge
            atoms.info["spin"] = multiplicity
            if charge:
                atoms.set_initial_charges(np.full(len(atoms), charge / len(atoms)))
            if multiplicity > 1 and not atoms.pbc.any() and not atoms.has("initial_magmoms"):
                atoms.set_initial_magnetic_moments(
                    np.full(len(atoms), (multiplicity - 1) / len(atoms))
                )
            make = _shared_calculator if is_shared else _users_calculator
            atoms.calc = make(self.name, self.folder)


def energy_of(atoms: Atoms) -> float:
    """Return the energy that the forces belong to, which with smearing is the free energy."""
    energy = atoms.get_potential_energy()
    return float(getattr(atoms.calc, "results", {}).get("free_energy", energy))


@cache
def users_function(name: str, folder: str) -> Callable[[], Any]:
    """Return what `module:callable` names. The module is looked for first in `folder`."""
    sys.path.insert(0, folder)
    try:
        function: Callable[[], Any] = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot find {name!r} ({error})") from error
    finally:
        sys.path.remove(folder)
    if not callable(function):
        raise ValueError(f"{name!r} is no function; name one as module:callable")
    return function


def _users_calculator(name: str, folder: str) -> BaseCalculator:
    calculator: BaseCalculator = users_function(name, folder)()
    if not hasattr(calculator, "get_forces"):
        raise ValueError(f"{name} returns {type(calculator).__name__}, expected an ASE calculator")
    return calculator


_shared_calculator = cache(_users_calculator)
