# @package _global_
# Positions and velocities a fifth of a unit of time ahead, for a model to be stepped many times.

defaults:
  - nbody
  - _self_

data:
  horizon: 200
  lead_in: 8000  # the particles drift apart, and a rollout must not leave what the model has seen

model:
  output_modules:
    - _target_: schnetpack_savenet.MotionHead
      n_in: ${model.representation.n_atom_basis}
      duration: 0.2
      velocities: true

callbacks:
  model_checkpoint:
    monitor: val_loss

task:
  outputs:
    - {_target_: schnetpack_savenet.Target, name: positions, loss_weight: 5.0}
    - {_target_: schnetpack_savenet.Target, name: final_velocities}
