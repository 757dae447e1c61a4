# @package _global_
# Where charged particles will be after one unit of time. `data.task` chooses the system.

defaults:
  - /savenet/host@_global_
  - /recipe: fast
  - override /model: nnp
  - override /model/representation: savenet_nbody
  - override /data: nbody
  - override /task/scheduler: null
  - _self_

seed: 0

run:
  experiment: nbody_${data.task}

globals:
  cutoff: 100.0  # of the envelope: all pairs count

data:
  batch_size: null

trainer:
  default_length:
    max_epochs: 24

callbacks:
  model_checkpoint:
    monitor: val_positions_mse

model:
  input_modules:
    - _target_: schnetpack.atomistic.PairwiseDistances
    - _target_: schnetpack_savenet.ParticleInputs
  output_modules:
    - _target_: schnetpack_savenet.MotionHead
      n_in: ${model.representation.n_atom_basis}

task:
  optimizer_args:
    weight_decay: 0.3
  outputs:
    - _target_: schnetpack.task.ModelOutput
      name: positions
      loss_fn:
        _target_: torch.nn.SmoothL1Loss
        beta: 0.05
      metrics:
        mse:
          _target_: torchmetrics.regression.MeanSquaredError
