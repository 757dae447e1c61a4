# SaVeNet-B: 1.3 M parameters with its decoder.
defaults:
  - radial_basis: bessel
  - /savenet/host@_global_
  - _self_

_target_: schnetpack_savenet.SaVeNet
n_atom_basis: 128
n_interactions: 8
cutoff_fn:
  _target_: schnetpack.nn.CosineCutoff
  cutoff: ${globals.cutoff}
frame: local
chiral: false
direction_noise: 0.1
vector_activation: true
vector_dropout: 0.0
norm_epsilon: 1.0e-4
backend: auto
