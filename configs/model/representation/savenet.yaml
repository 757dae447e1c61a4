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
# The paper's frame (savenet_paper) is a little better in short QM9 runs, but it cannot serve
# periodic cells or keep the energies of mirror images equal.
frame: local
chiral: false
# These two follow the paper. In short QM9 runs they matter less than the seed.
direction_noise: 0.1
vector_activation: true
vector_dropout: 0.0
norm_epsilon: 1.0e-4
backend: auto
