# SaVeNet-L: 7.5 M parameters with its decoder.
defaults:
  - savenet
  - _self_

n_atom_basis: 256
n_interactions: 12
