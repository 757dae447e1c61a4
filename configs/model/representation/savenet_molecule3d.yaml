# The paper's SaVeNet-B for Molecule3D.
defaults:
  - savenet
  - _self_

n_interactions: 6
