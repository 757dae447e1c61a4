"""The CPU back end: programs compiled by LLVM for this processor, run on torch's threads."""

from .loop import over_atoms, over_pairs

__all__ = ["over_atoms", "over_pairs"]
