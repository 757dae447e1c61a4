"""This compiles torch code on atoms and pairs into fused kernels, with derivatives of any order.

It knows no particular model. docs/compiler.md explains it, with an example.
"""

from .compiled import BACKENDS, Compiled, has_hooks
from .pairs import OnPairs, Pairs
from .precision import autocasting, full_precision

__all__ = ["BACKENDS", "Compiled", "OnPairs", "Pairs", "autocasting", "full_precision", "has_hooks"]
