# @package _global_
# The polarizability tensors of QM9's molecules without symmetry, by SchNetPack's head.

defaults:
  - qm9
  - override /model/representation: savenet
  - override /data: qm9_tensors
  - _self_

globals:
  property: polarizability

heads:
  polarizability:
    _target_: schnetpack.atomistic.Polarizability
    n_in: ${model.representation.n_atom_basis}
