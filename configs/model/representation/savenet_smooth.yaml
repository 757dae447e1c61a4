# For force fields from a few hundred frames, where smoothness decides the error on new ones.
defaults:
  - savenet_small
  - override radial_basis: graded
  - _self_

norm_epsilon: 1.0
