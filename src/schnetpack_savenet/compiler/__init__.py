"""This compiles torch code on atoms and pairs into fused kernels, with derivatives of any order.

It knows no particular model. docs/compiler.md explains it, with an example.
"""

from .compiled import BACKENDS, Compiled
from .pairs import OnPairs, Pairs
from .potential import Potential
from .precision import autocasting, full_precision
from .state import NoKernelsError, has_hooks

__all__ = [
    "BACKENDS",
    "Compiled",
    "NoKernelsError",
    "OnPairs",
    "Pairs",
    "Potential",
    "autocasting",
    "full_precision",
    "has_hooks",
]
