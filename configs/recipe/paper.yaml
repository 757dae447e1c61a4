# @package _global_
# AdamW with decay on plateaus. The paper gives only the grid it searched (its Table 9); these are
# the middle values.

globals:
  lr: 5e-4

data:
  batch_size: 64

trainer:
  default_length:
    max_epochs: 1000
  gradient_clip_val: 5.0

task:
  optimizer_cls: torch.optim.AdamW
  optimizer_args:
    weight_decay: 0.01
    fused: true
  scheduler_cls: schnetpack.train.ReduceLROnPlateau
  scheduler_monitor: val_loss
  scheduler_args:
    factor: 0.8
    patience: 15
    threshold: 0.0
