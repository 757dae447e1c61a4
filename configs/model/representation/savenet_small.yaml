# For minutes of training on a CPU.
defaults:
  - savenet
  - _self_

n_atom_basis: 64
n_interactions: 4
