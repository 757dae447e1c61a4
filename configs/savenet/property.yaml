# @package _global_
# What experiment=property has, for structures and for tables alike.

seed: 0

run:
  experiment: property

globals:
  property: ???  # the name of a field, or [several, names]
  # Each of these is one value for all, or a list in the same order.
  unit: null
  extensive: null  # whether it grows with a structure's size; by default the data decide

callbacks:
  early_stopping:
    patience: 1000000  # the best weights come at the end of the schedule

model:
  output_modules: []  # Training adds a head for each label.

task:
  outputs: []
  properties:
    names: ${globals.property}
    extensive: ${globals.extensive}
  teacher: none
  stages:
    rate: 4e-3
