"""What a user can say about their files. `savenet import` and `data.*` take the same options."""

from dataclasses import dataclass, field
from typing import Any


def _option(text: str) -> Any:
    return field(default=None, metadata={"help": text})


@dataclass(frozen=True)
class Options:
    energy_key: str | None = _option("the field that holds the energy, or 'none' to leave it out")
    forces_key: str | None = _option("the same for the forces")
    stress_key: str | None = _option("the same for the stress; a name with 'virial' is a virial")
    dipole_key: str | None = _option("the same for the dipole vector")
    charge_key: str | None = _option("the same for the total charge")
    spin_key: str | None = _option("the same for the spin multiplicity, 2S + 1")
    energy_unit: str | None = _option("such as eV, Ha or kcal/mol; default eV, but none for npz")
    length_unit: str | None = _option("such as Ang or Bohr; default Ang")
    forces_unit: str | None = _option("default: energy over length")
    stress_unit: str | None = _option("such as GPa; default: energy over volume")
    dipole_unit: str | None = _option("such as Debye; default: e times length")


def spelled(option: str) -> str:
    """An option as both commands spell it, for messages."""
    return f"--{option.replace('_', '-')} (data.{option} in spktrain)"
