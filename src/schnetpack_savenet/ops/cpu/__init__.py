"""The CPU back end: programs compiled by LLVM for this processor, run on torch's threads."""

from .launch import run
from .loop import Loop, over_atoms, over_pairs

__all__ = ["Loop", "over_atoms", "over_pairs", "run"]
