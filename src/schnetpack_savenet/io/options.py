"""Users say here what their files do not. `savenet import` and `data.*` take the same options."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


def _option(placeholder: str, text: str) -> Any:
    return field(default=None, metadata={"metavar": placeholder, "help": text})


@dataclass(frozen=True)
class Options:
    """An option that is None leaves the choice to the reader."""

    energy_key: str | None = _option("KEY", "the field with the energy, or 'none' to leave it out")
    forces_key: str | None = _option(
        "KEY", "the field with the forces, or 'none'; a 'gradient' changes sign"
    )
    stress_key: str | None = _option(
        "KEY", "the field with the stress, or 'none'; a 'virial' is converted"
    )
    dipole_key: str | None = _option("KEY", "the field with the dipole vector, or 'none'")
    charge_key: str | None = _option("KEY", "the field with the total charge, or 'none'")
    spin_key: str | None = _option("KEY", "the field with the multiplicity 2S + 1, or 'none'")
    split_key: str | None = _option("KEY", "the field that says train, val or test, or 'none'")
    energy_unit: str | None = _option(
        "UNIT", "the unit of energy, such as Ha or kcal/mol; default eV, none for npz"
    )
    length_unit: str | None = _option("UNIT", "the unit of length, such as Bohr; default Ang")
    forces_unit: str | None = _option("UNIT", "the unit of the forces; default: energy over length")
    stress_unit: str | None = _option(
        "UNIT", "the unit of the stress, such as GPa; default: energy over volume"
    )
    dipole_unit: str | None = _option(
        "UNIT", "the unit of the dipole, such as Debye; default: e times length"
    )
    forces_sign: str | int | None = _option("SIGN", "-1 if the forces are really gradients")
    stress_sign: str | int | None = _option("SIGN", "-1 if compression is positive, as in VASP")
    types: str | Sequence[str] | None = _option(
        "ELEMENTS", "the elements of numbered atom types, in order, such as Cu,O"
    )
    cell: str | Sequence[float] | None = _option(
        "CELL",
        "the cell, if a frame has none, in Å: 3 lengths, with 3 angles, or 9 components; or 'none'",
    )
    properties: str | Sequence[str] | None = _option(
        "NAMES", "further fields to keep as labels, such as band_gap,shifts"
    )
    property_unit: str | Sequence[str] | None = _option("UNITS", "their unit, or one for each")
    per_atom: str | bool | Sequence[bool] | None = _option(
        "true", "whether they are per atom, or false, where the file does not say"
    )
    checks: str | bool | None = _option("off", "keep all labels, however implausible they are")

    def __post_init__(self) -> None:
        for option in ("forces_sign", "stress_sign"):
            if str(value := getattr(self, option)) not in ("None", "1", "+1", "-1"):
                raise ValueError(f"{spelled(option)} is {value}, expected 1 or -1")
        if str(self.checks).lower() not in ("none", "on", "true", "off", "false"):
            raise ValueError(f"{spelled('checks')} is {self.checks}, expected on or off")

    @property
    def checks_labels(self) -> bool:
        """This is true unless the user has turned the checks off."""
        return str(self.checks).lower() not in ("off", "false")

    def sign_of(self, label: str) -> int:
        """Return the sign that the user gives for the label with this name, or 1."""
        return int(getattr(self, f"{label}_sign", None) or 1)


def is_none(value: object) -> bool:
    """Say whether the user gave the word 'none' for an option."""
    return isinstance(value, str) and value.lower() == "none"


def items_of(value: Any) -> list[str]:
    """Split an option that is a list in a config, and text with commas or spaces in a shell."""
    return value.replace(",", " ").split() if isinstance(value, str) else list(map(str, value))


def spelled(option: str, value: object = None) -> str:
    """Return an option as both commands spell it, for messages."""
    suffix = "" if value is None else f"={value}"
    return f"--{option.replace('_', '-')}{suffix} (data.{option}{suffix} in spktrain)"
