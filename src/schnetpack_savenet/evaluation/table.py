"""`spktrain` and `savenet evaluate` show errors in this one table, in the units that people use."""

from collections.abc import Iterable, Mapping

from ..inference.catalog import TOTAL_ENERGIES
from ..io.labels import BY_KEY, ENERGY, FORCES, STRESS
from ..units import conversion, converts, pretty

PER_ATOM = "energy/atom"  # A field of the user's may well be called energy_per_atom.

_CUSTOMARY = {
    **dict.fromkeys([*TOTAL_ENERGIES, PER_ATOM], "meV"),
    FORCES.name: "meV/Ang",
    STRESS.name: "meV/Ang^3",
}


def shown(name: str, unit: str | None) -> tuple[float, str]:
    """Return the factor from a label's unit in training to the one that is shown, and that."""
    customary = _CUSTOMARY.get(name)
    if customary is None or not converts(unit, customary):
        return 1.0, pretty(unit)
    return conversion(unit, customary), pretty(customary) + ("/atom" if name == PER_ATOM else "")


def title_of(name: str) -> str:
    """Return what a label is called in a table."""
    if name == PER_ATOM:
        return ENERGY.name
    return BY_KEY[name].name if name in BY_KEY else name


def header(title: str) -> str:
    return f"{title:<42}{'MAE':>11}{'RMSE':>11}"


def row(title: str, errors: Mapping[str, float], factor: float, unit: str = "") -> str:
    mae, rmse = factor * errors["mae"], factor * errors["rmse"]
    return f"  {title:<40}{mae:>11.4g}{rmse:>11.4g}  {unit}".rstrip()


def table(title: str, entries: Iterable[tuple[str, Mapping[str, float], str | None]]) -> str:
    """Return the table for each label's name, its errors, and the unit of those."""
    rows = [row(title_of(name), errors, *shown(name, unit)) for name, errors, unit in entries]
    return "\n".join([header(title), *rows])
