"""A model is built from the `model` section of its config, without running the config's code.

Hydra would import and call any name that a config holds. Here a name has to be on a fixed list of
network modules, whose constructors do nothing but make tensors.
"""

import sys
from collections.abc import Collection
from functools import cache
from typing import Any

import schnetpack
import torch
from schnetpack.model import NeuralNetworkPotential
from torch import nn

import schnetpack_savenet

_ALLOWED = {
    schnetpack_savenet: """
        CCN DipoleHead EnergyHead ForceFieldHead ForceHead GradedRBF MotionHead ParticleInputs
        PooledHead PropertyHead SaVeNet ScalarHead SpatialExtentHead
    """,
    schnetpack.model: "NeuralNetworkPotential",
    schnetpack.representation: "PaiNN SchNet SO3net FieldSchNet",
    schnetpack.atomistic: """
        Aggregation Atomwise CoulombPotential DampedCoulombPotential DipoleMoment EnergyCoulomb
        EnergyEwald FilterShortRange Forces PairwiseDistances Polarizability Response
        StaticExternalFields Strain ZBLRepulsionEnergy
    """,
    schnetpack.nn: """
        BesselRBF CosineCutoff ElectronicEmbedding GaussianRBF GaussianRBFCentered MollifierCutoff
        NuclearEmbedding ShiftedSoftplus SwitchFunction
    """,
    schnetpack.transform: "AddOffsets CastTo32 CastTo64 RemoveOffsets ScaleProperty",
    nn: "ELU Embedding GELU Identity LeakyReLU Mish ReLU Sigmoid SiLU Softplus Tanh",
}
_HYDRA_SETTINGS = ("_convert_", "_recursive_")


class UntrustedError(ValueError):
    """A config names a class that is neither on the list nor trusted by the caller."""


@cache
def _public_names() -> dict[type, str]:
    return {
        getattr(module, name): f"{module.__name__}.{name}"
        for module, names in _ALLOWED.items()
        for name in names.split()
    }


def _find(target: str, classes: Collection[type]) -> type | None:
    """Look `target` up among the modules that are loaded already; nothing is imported."""
    module, _, name = target.rpartition(".")
    for each in classes:
        if each.__name__ == name and getattr(sys.modules.get(module), name, None) is each:
            return each
    return None


def portable(config: Any) -> Any:
    """Return `config` with public class names, and without the back end, a run-time choice."""
    if isinstance(config, list):
        return [portable(item) for item in config]
    if not isinstance(config, dict):
        return config
    config = {key: portable(value) for key, value in config.items()}
    if known := _find(config.get("_target_", ""), _public_names()):
        config["_target_"] = _public_names()[known]
        config.pop("backend", None)
    return config


def build(config: Any, trusted: Collection[type] = ()) -> NeuralNetworkPotential:
    """Return the untrained model. Torch's random state and default dtype are left as they were.

    Args:
        config: the `model` section of a config, as plain data.
        trusted: classes that it may name, besides those on the fixed list.
    """
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)  # SchNetPack's Gaussian basis fails with any other
    try:
        with torch.random.fork_rng(devices=[]):
            return _build(config, [*_public_names(), *trusted])
    finally:
        torch.set_default_dtype(default)


def _build(config: Any, classes: Collection[type]) -> Any:
    if isinstance(config, list):
        return [_build(item, classes) for item in config]
    if not isinstance(config, dict):
        return config
    arguments = {k: _build(v, classes) for k, v in config.items() if k not in _HYDRA_SETTINGS}
    target = arguments.pop("_target_", None)
    if target is None:
        return arguments
    module = _find(target, classes)
    if module is None:
        raise UntrustedError(
            f"it names {target}, which is not one of SchNetPack's or this package's network modules"
        )
    return module(**arguments)
