"""A CCN as the poster's algorithm states it: atom by atom, with the stacked tensor and einsums."""

import numpy as np
import torch
from scipy.sparse.csgraph import shortest_path

from schnetpack_savenet.ccn.contractions import CONTRACTIONS


def receptive_fields(adjacency, level):
    hops = shortest_path(adjacency, unweighted=True)
    return [np.flatnonzero(row <= level) for row in hops]


def stacked(order, field, last_fields, last_features):
    """T, with the channels last."""
    promoted = []
    for a in field:
        chi = torch.from_numpy(field[:, None] == last_fields[a]).to(last_features[a])
        formula = "bi,is->bs" if order == 1 else "bi,cj,ijs->bcs"
        promoted.append(torch.einsum(formula, *[chi] * order, last_features[a]))
    return torch.stack(promoted)


def contractions(order, field, tensor, adjacency):
    """(n, ..., n_contractions, C)"""
    n, results = len(field), []
    restricted = torch.from_numpy(adjacency[np.ix_(field, field)] + np.eye(n)).to(tensor)
    for formula, power in CONTRACTIONS[order]:
        operands, result = formula.split("->")
        first, *second = operands.split(",")
        formula = ",".join([f"{first}s", *second]) + f"->{result}s"
        value = torch.einsum(formula, tensor, *[restricted] * len(second))
        results.append(value.expand(*[n] * order, -1) / n**power)
    return torch.stack(results, dim=-2)


def represent(model, numbers, adjacency):
    """`scalar_representation` of a `CCN` of order 1 or 2, without geometry or shells."""
    table, order, n_channels = model.embedding.weight, model.order, model.n_channels
    first = model.activation(table[numbers] + table[100])
    features = [each.view(*[1] * order, -1) for each in first]
    sums, fields = [first], receptive_fields(adjacency, 0)
    for level, (mix, bias) in enumerate(zip(model.mixes, model.biases, strict=True), 1):
        last, fields = fields, receptive_fields(adjacency, level)
        weight = mix.weight.view(-1, n_channels, n_channels).mT.flatten(0, 1)
        tensors = [stacked(order, field, last, features) for field in fields]
        features = [
            model.activation(contractions(order, *each, adjacency).flatten(-2) @ weight + bias)
            for each in zip(fields, tensors, strict=True)
        ]
        flat = [each.view(-1, n_channels) for each in features]
        sums.append(torch.stack([each.sum(0) / len(each) ** 0.5 for each in flat]))
    return model.readout(torch.cat(sums, dim=1))
