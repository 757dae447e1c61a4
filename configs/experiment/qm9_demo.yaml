# @package _global_
# A small model on a part of QM9: chemical accuracy for U0 in a few minutes on two cores.

defaults:
  - qm9
  - override /model/representation: savenet_small
  - _self_

data:
  batch_size: 32
  num_train: 30000
  num_val: 1000
  num_test: 5000

trainer:
  max_epochs: 6
  max_time: "00:00:04:40"  # on a slow machine the schedule follows the clock instead
