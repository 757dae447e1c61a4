# The paper's SaVeNet-L for Molecule3D.
defaults:
  - savenet
  - _self_

n_atom_basis: 192
