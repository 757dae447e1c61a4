"""The GPU back end runs programs as Triton kernels. Once they are checked, the host never waits."""

from .checked import fault_on, loops

__all__ = ["fault_on", "loops"]
