# For an hour or so of training on a CPU.
defaults:
  - savenet_small
  - _self_

n_atom_basis: 96
