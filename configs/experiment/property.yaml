# @package _global_
# Any fields of your own files: numbers, vectors or 3 x 3 tensors, per structure or per atom.

defaults:
  - /savenet/host@_global_
  - /recipe: forcefield
  - /savenet/property@_global_
  - override /model: nnp
  - override /model/representation: savenet_moments
  - override /data: files
  - override /task/scheduler: null
  - _self_

run:
  experiment_for_tables: property_table

globals:
  cutoff: 5.0

data:
  properties: ${globals.property}
  property_unit: ${globals.unit}
  energy_key: none
  forces_key: none
  stress_key: none
  dipole_key: none
  atoms_per_batch: 256
  transforms:
    - _target_: schnetpack_savenet.NeighborList
      cutoff: ${globals.cutoff}
