"""What earlier releases stored is brought up to date here, and nowhere else."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

# An import in 0.3.0 had these options. The names of its databases are a hash of all of them.
_OPTIONS_OF_0_3 = (
    "energy_key",
    "forces_key",
    "stress_key",
    "dipole_key",
    "charge_key",
    "spin_key",
    "energy_unit",
    "length_unit",
    "forces_unit",
    "stress_unit",
    "dipole_unit",
)


def upgrade_weights(weights: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Add what format 2 lacks: there, an isolated atom's energy of 0 meant that it was unknown."""
    added = {}
    for name, energies in weights.items():
        head = name.removesuffix("isolated")
        if name.endswith(".isolated") and head + "references" in weights:
            added[head + "has_isolated"] = energies != 0
    return added | dict(weights)


def former_identity(identity: list[Any]) -> list[Any] | None:
    """Return what 0.3.0 named a generated database after, if that was something else.

    A run that it began resumes on that database, which a new import would not reproduce.
    """
    match identity:
        case ["files", _, contents, options] if options.keys() <= set(_OPTIONS_OF_0_3):
            settings = {name: options.get(name) for name in _OPTIONS_OF_0_3}
            if settings["spin_key"] is None:
                del settings["spin_key"]
            return [contents, settings]
        case ["smiles", _, contents, options] if options["split_column"] is None:
            names = "property_name", "unit", "smiles_column", "target_column"
            return [contents, ["smiles", *(options[name] for name in names)]]
        case ["nbody", *settings_of_task, lead_in]:
            return [*settings_of_task, lead_in] if lead_in else settings_of_task
    return None
