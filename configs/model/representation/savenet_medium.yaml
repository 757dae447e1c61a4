# For an hour or so of training on a CPU. On QM9, width pays better than depth: one epoch gave
# 31.5 meV with 3 layers of 96 channels, 33.7 with 4 of 64, and 35.4 with 6 of 48 (one seed each).
# This is the best of them, with a fourth layer for longer runs.
defaults:
  - savenet_small
  - _self_

n_atom_basis: 96
