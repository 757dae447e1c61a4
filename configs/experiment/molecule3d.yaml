# @package _global_
# One target of Molecule3D: homo, lumo, gap, dipole_magnitude, or the vector dipole_moment.

defaults:
  - qm9
  - override /model/representation: savenet_molecule3d
  - override /data: molecule3d
  - _self_

run:
  experiment: molecule3d_${globals.property}

globals:
  property: gap

heads:
  dipole_moment:
    magnitude: false
  dipole_magnitude:
    _target_: schnetpack_savenet.DipoleHead
    n_in: ${model.representation.n_atom_basis}
    output_key: dipole_magnitude
    magnitude: true
