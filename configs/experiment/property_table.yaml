# @package _global_
# What experiment=property becomes for a table of SMILES.

defaults:
  - /savenet/host@_global_
  - /recipe: forcefield
  - /savenet/property@_global_
  - override /model: nnp
  - override /model/representation: ccn
  - override /data: smiles
  - override /task/scheduler: null
  - _self_

globals:
  geometry: false
  n_shells: 10

data:
  unit: ${globals.unit}
  by_name: true

model:
  input_modules: []
