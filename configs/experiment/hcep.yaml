# @package _global_
# A property of molecules from their graphs alone, as for the Harvard Clean Energy Project.
# Keep the recipe's 30 epochs: after 10, a CCN of order 2 only ties with one of order 0.

defaults:
  - /savenet/host@_global_
  - /recipe: fast
  - override /model: nnp
  - override /model/representation: ccn
  - override /data: smiles
  - override /task/scheduler: null
  - _self_

seed: 0

run:
  experiment: hcep

globals:
  property: target
  geometry: false
  n_shells: 10

model:
  input_modules: []
  output_modules:
    - _target_: schnetpack_savenet.PooledHead
      n_in: ${model.representation.n_atom_basis}
      n_hidden: 128
      output_key: ${globals.property}

task:
  outputs:
    - _target_: schnetpack_savenet.Target
      name: ${globals.property}
