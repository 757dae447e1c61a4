# @package _global_
# The thirteen QM9 targets of the CCN poster, in one model.

defaults:
  - qm9
  - override /model/representation: ccn
  - _self_

run:
  experiment: qm9_all

trainer:
  default_length:
    max_epochs: 12

head: &head
  n_in: ${model.representation.n_atom_basis}
  n_hidden: 64

model:
  output_modules:
    - {<<: *head, _target_: schnetpack_savenet.ScalarHead, output_key: energy_U0}
    - {<<: *head, _target_: schnetpack_savenet.ScalarHead, output_key: energy_U}
    - {<<: *head, _target_: schnetpack_savenet.ScalarHead, output_key: enthalpy_H}
    - {<<: *head, _target_: schnetpack_savenet.ScalarHead, output_key: free_energy}
    - {<<: *head, _target_: schnetpack_savenet.ScalarHead, output_key: zpve}
    - {<<: *head, _target_: schnetpack_savenet.ScalarHead, output_key: heat_capacity}
    - {<<: *head, _target_: schnetpack_savenet.ScalarHead, output_key: isotropic_polarizability}
    - {<<: *head, _target_: schnetpack_savenet.PooledHead, output_key: homo}
    - {<<: *head, _target_: schnetpack_savenet.PooledHead, output_key: lumo}
    - {<<: *head, _target_: schnetpack_savenet.PooledHead, output_key: gap}
    - {<<: *head, _target_: schnetpack_savenet.PooledHead, output_key: omega1}
    - {<<: *head, _target_: schnetpack_savenet.SpatialExtentHead, output_key: electronic_spatial_extent}
    - {<<: *head, _target_: schnetpack_savenet.DipoleHead, magnitude: true}

# A weight is about 1 over the poster's error for that target.
task:
  outputs:
    - {_target_: schnetpack_savenet.Target, name: energy_U0, loss_weight: 20}
    - {_target_: schnetpack_savenet.Target, name: energy_U, loss_weight: 17}
    - {_target_: schnetpack_savenet.Target, name: enthalpy_H, loss_weight: 20}
    - {_target_: schnetpack_savenet.Target, name: free_energy, loss_weight: 20}
    - {_target_: schnetpack_savenet.Target, name: zpve, loss_weight: 230}
    - {_target_: schnetpack_savenet.Target, name: heat_capacity, loss_weight: 17}
    - {_target_: schnetpack_savenet.Target, name: isotropic_polarizability, loss_weight: 5}
    - {_target_: schnetpack_savenet.Target, name: homo, loss_weight: 12}
    - {_target_: schnetpack_savenet.Target, name: lumo, loss_weight: 14}
    - {_target_: schnetpack_savenet.Target, name: gap, loss_weight: 9}
    - {_target_: schnetpack_savenet.Target, name: omega1, loss_weight: 0.4}
    - {_target_: schnetpack_savenet.Target, name: electronic_spatial_extent, loss_weight: 0.2}
    - {_target_: schnetpack_savenet.Target, name: dipole_moment, loss_weight: 2.3}
