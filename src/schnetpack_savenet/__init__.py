"""SaVeNet and CCN for SchNetPack.

The names below are the public API, and the only ones that configs and model files refer to.
They are imported on first use, since importing torch and SchNetPack takes seconds.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .data.file_data import FileData as FileData
    from .data.module import CachedDataModule as CachedDataModule
    from .data.molecule3d import Molecule3D as Molecule3D
    from .data.neighbors import FullGraph as FullGraph
    from .data.neighbors import NeighborList as NeighborList
    from .data.smiles_data import SmilesData as SmilesData
    from .heads.dipole import DipoleHead as DipoleHead
    from .heads.energy import EnergyHead as EnergyHead
    from .heads.forces import ForceHead as ForceHead
    from .heads.pooled import PooledHead as PooledHead
    from .heads.scalar import ScalarHead as ScalarHead
    from .heads.scalar import SpatialExtentHead as SpatialExtentHead
    from .inference.loading import load_model as load_model
    from .inference.model_file import ModelFileError as ModelFileError
    from .interfaces.calculator import SaVeNetCalculator as SaVeNetCalculator
    from .interfaces.spkmd import SaVeNetMDCalculator as SaVeNetMDCalculator
    from .interfaces.spkpredict import PredictionInput as PredictionInput
    from .interfaces.spkpredict import PredictionRunner as PredictionRunner
    from .interfaces.torchsim import SaVeNetTorchSim as SaVeNetTorchSim
    from .io.bonds import from_smiles as from_smiles
    from .io.electronic import state_of as state_of
    from .io.samples import read_structures as read_structures
    from .nbody.data import NBodyData as NBodyData
    from .nbody.head import MotionHead as MotionHead
    from .nbody.inputs import ParticleInputs as ParticleInputs
    from .nbody.model import ParticleModel as ParticleModel
    from .representation.ccn.network import CCN as CCN
    from .representation.radial import GradedRBF as GradedRBF
    from .representation.savenet import SaVeNet as SaVeNet
    from .training.callbacks import Checkpoints as Checkpoints
    from .training.callbacks import WeightAverage as WeightAverage
    from .training.muon import Muon as Muon
    from .training.run_folder import RunFolder as RunFolder
    from .training.schedule import WarmupDecay as WarmupDecay
    from .training.targets import Target as Target
    from .training.task import Task as Task
    from .training.trainer import Trainer as Trainer

_HOMES = {
    "CCN": "representation.ccn.network",
    "CachedDataModule": "data.module",
    "Checkpoints": "training.callbacks",
    "DipoleHead": "heads.dipole",
    "EnergyHead": "heads.energy",
    "FileData": "data.file_data",
    "ForceHead": "heads.forces",
    "FullGraph": "data.neighbors",
    "GradedRBF": "representation.radial",
    "ModelFileError": "inference.model_file",
    "Molecule3D": "data.molecule3d",
    "MotionHead": "nbody.head",
    "Muon": "training.muon",
    "NBodyData": "nbody.data",
    "NeighborList": "data.neighbors",
    "ParticleInputs": "nbody.inputs",
    "ParticleModel": "nbody.model",
    "PooledHead": "heads.pooled",
    "PredictionInput": "interfaces.spkpredict",
    "PredictionRunner": "interfaces.spkpredict",
    "RunFolder": "training.run_folder",
    "SaVeNet": "representation.savenet",
    "SaVeNetCalculator": "interfaces.calculator",
    "SaVeNetMDCalculator": "interfaces.spkmd",
    "SaVeNetTorchSim": "interfaces.torchsim",
    "ScalarHead": "heads.scalar",
    "SmilesData": "data.smiles_data",
    "SpatialExtentHead": "heads.scalar",
    "Target": "training.targets",
    "Task": "training.task",
    "Trainer": "training.trainer",
    "WarmupDecay": "training.schedule",
    "WeightAverage": "training.callbacks",
    "from_smiles": "io.bonds",
    "load_model": "inference.loading",
    "read_structures": "io.samples",
    "rebuild_model": "inference.model_file",
    "state_of": "io.electronic",
}
__all__ = [name for name in _HOMES if name != "SaVeNetTorchSim"]  # which needs an extra


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
