"""The CPU back end compiles programs with LLVM, and runs them on torch's threads."""

from .execute import can_execute, execute
from .schedule import over_atoms, over_pairs

__all__ = ["can_execute", "execute", "over_atoms", "over_pairs"]
