# For force fields from a few hundred frames, where smoothness decides the error on new ones.
# It does not suit QM9, where one epoch gave 44.1 meV against 33.7 with savenet_small.
defaults:
  - savenet_small
  - override radial_basis: graded
  - _self_

norm_epsilon: 1.0
