# First order, with geometry.
defaults:
  - /savenet/host@_global_
  - _self_

_target_: schnetpack_savenet.CCN
order: 1
n_channels: 48
n_interactions: 3
n_atom_basis: 128
geometry: ${oc.select:globals.geometry,true}
pair_features: true
n_shells: ${oc.select:globals.n_shells,0}
bonds: auto
activation: silu
memory_limit: 8.0  # GB
