# @package _global_
# The fast recipe for small data sets with forces. Its length is a time, so that it suits any size.

defaults:
  - fast
  - _self_

# Higher rates fit the training frames sooner, but new ones no better.
lr_by_layers: [3e-3, 3e-3, 3e-3, 3e-3, 3e-3, 3e-3, 3e-3, 2e-3, 2e-3]

data:
  batch_size: null

trainer:
  default_length:
    max_epochs: -1
    max_time: "00:00:25:00"

task:
  optimizer_args:
    weight_decay: 0.15
