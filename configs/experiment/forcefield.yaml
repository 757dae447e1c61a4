# @package _global_
# A force field from your own files, on whichever of energy, forces, stress and dipole they have.

defaults:
  - /savenet/host@_global_
  - /recipe: forcefield
  - override /model: nnp
  - override /model/representation: savenet_moments
  - override /data: files
  - override /task/scheduler: null
  - _self_

seed: 0

run:
  experiment: forcefield

globals:
  cutoff: 5.0
  energy_weight: 1.0  # per atom
  forces_weight: 1.0
  stress_weight: 1.0  # With 5, crystals had 3% more force error, and molybdenum too soft a shear.
  dipole_weight: 1.0

data:
  transforms:
    - _target_: schnetpack_savenet.NeighborList
      cutoff: ${globals.cutoff}

callbacks:
  early_stopping:
    patience: 1000000  # the best weights come at the end of the schedule

model:
  output_modules:
    - _target_: schnetpack_savenet.ForceFieldHead
      n_in: ${model.representation.n_atom_basis}
      cutoff: ${globals.cutoff}
    - _target_: schnetpack_savenet.DipoleHead
      n_in: ${model.representation.n_atom_basis}
    - _target_: schnetpack_savenet.ForceHead

task:
  outputs:
    - _target_: schnetpack_savenet.Target
      name: energy
      loss_weight: ${globals.energy_weight}
      per_atom: true
    - _target_: schnetpack_savenet.Target
      name: forces
      loss_weight: ${globals.forces_weight}
    - _target_: schnetpack_savenet.Target
      name: stress
      loss_weight: ${globals.stress_weight}
    - _target_: schnetpack_savenet.Target
      name: dipole_moment
      loss_weight: ${globals.dipole_weight}
