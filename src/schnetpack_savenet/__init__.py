"""This package adds SaVeNet and CCN to SchNetPack.

`__init__.pyi` lists the public names, which are the only ones that configs and model files refer
to. They are imported on first use, since importing torch and SchNetPack takes seconds.
"""

import lazy_loader

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "SaVeNetTorchSim"]  # That one needs an extra.
