# @package _global_
# Muon, with a learning rate that warms up and then falls to zero as the run ends.

globals:
  lr: ${oc.select:lr_by_layers.${oc.select:model.representation.n_interactions,4},1e-3}

# It is 1e-3 past the end. Each layer multiplies features by features, so a deep
# network diverges at a rate that suits a shallow one: 8 layers do at 1e-2.
lr_by_layers:
  {auto: 4e-3, "1": 4e-3, "2": 4e-3, "3": 4e-3, "4": 4e-3, "5": 3e-3, "6": 3e-3, "7": 2e-3, "8": 2e-3}

data:
  batch_size: 64

trainer:
  default_length:
    max_epochs: 30
  gradient_clip_val: 5.0

task:
  optimizer_cls: schnetpack_savenet.Muon
  optimizer_args:
    weight_decay: 0.1  # Muon's steps never shrink by themselves; this bounds the weights
  scheduler_cls: schnetpack_savenet.WarmupDecay
  scheduler_args:
    warmup: 0.05
