# @package _global_
# The fast recipe in stages and with SOAP, for data with forces. Its length is a time, and it ends
# early where more time would not help.

defaults:
  - fast
  - _self_

globals:
  lr: null  # A number replaces the rates of all stages.

# Deeper networks diverge at the rate that suits three layers, and keep the rates of `fast`.
lr_by_layers: {auto: 8e-3, "1": 8e-3, "2": 8e-3, "3": 8e-3}

data:
  batch_size: null  # `atoms_per_batch` then decides.

trainer:
  default_length:
    max_epochs: -1
    max_time: "00:00:25:00"

task:
  # On xTB's aspirin, this leaves a fifth less error than Muon does after the same steps.
  optimizer_cls: schnetpack_savenet.Soap
  optimizer_args:
    weight_decay: null  # A number replaces the decays of all stages.
    # Small batches are noisy: a momentum of 0.93 leaves an eighth more error.
    momentum: 0.98
    adam_momentum: 0.98
  stages:
    rate: ${oc.select:lr_by_layers.${oc.select:model.representation.n_interactions,4},1e-3}
    weight_decay: 0.05
    # After a teacher or a parent, a higher rate or decay would forget more of what that showed.
    tuning_factor: 0.1
    tuning_weight_decay: 0.02
