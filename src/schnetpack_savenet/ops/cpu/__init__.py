"""The CPU back end: programs compiled by LLVM for this processor, run on torch's threads."""

from .execute import execute, runs_chains
from .loop import over_atoms, over_pairs

__all__ = ["execute", "over_atoms", "over_pairs", "runs_chains"]
