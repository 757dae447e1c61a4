"""The GPU back end: programs as Triton kernels. Nothing here makes the host wait."""

from .loop import over_atoms, over_pairs

__all__ = ["over_atoms", "over_pairs"]
