# @package _global_
# Muon, with a learning rate that warms up and then falls to zero as the run ends.

globals:
  lr: 4e-3

data:
  batch_size: 64

trainer:
  default_length:
    max_epochs: 30
  gradient_clip_val: 5.0

task:
  optimizer_cls: schnetpack_savenet.Muon
  optimizer_args:
    weight_decay: 0.05  # Muon's steps never shrink by themselves; this bounds the weights
  scheduler_cls: schnetpack_savenet.WarmupDecay
  scheduler_args:
    warmup: 0.05
