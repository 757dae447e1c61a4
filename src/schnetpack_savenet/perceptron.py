"""Every multilayer perceptron of this package is built here."""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise

from torch import nn


def perceptron(*sizes: int, names: Sequence[str] = (), last_bias: bool = True) -> nn.Sequential:
    """Return linear maps from each size to the next, with SiLU between them.

    Args:
        sizes: the numbers of inputs, of hidden features, and of outputs.
        names: what the modules are called in a model file; by default they are numbered.
        last_bias: whether the last map has a bias.
    """
    *hidden, (n_last, n_out) = pairwise(sizes)
    modules: list[nn.Module] = []
    for n_in, n_hidden in hidden:
        modules += [nn.Linear(n_in, n_hidden), nn.SiLU()]
    modules.append(nn.Linear(n_last, n_out, bias=last_bias))
    if names:
        return nn.Sequential(OrderedDict(zip(names, modules, strict=True)))
    return nn.Sequential(*modules)
