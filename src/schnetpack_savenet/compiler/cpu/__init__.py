"""The CPU back end compiles programs with LLVM, and runs them on torch's threads."""

from .execute import execute
from .schedule import over_atoms, over_pairs

__all__ = ["execute", "over_atoms", "over_pairs"]
