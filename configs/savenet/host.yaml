# @package _global_
# Puts this package's trainer, task and callbacks in place of SchNetPack's. Every representation
# and experiment of ours includes it; so can yours: `- /savenet/host@_global_`.

trainer:
  _target_: schnetpack_savenet.Trainer
  launch_dir: ${run.work_dir}
  cache_dir: ${run.data_dir}/cache
  # For experiments that state no length. Direction noise lasts a quarter of it, and a quarter of
  # SchNetPack's 100,000 epochs would never end.
  max_epochs: 1000

task:
  _target_: schnetpack_savenet.Task
  _recursive_: false
  _convert_: all
  architecture: ${model}

callbacks:
  model_checkpoint:
    _target_: schnetpack_savenet.Checkpoints
    filename: best
  ema:
    _target_: schnetpack_savenet.WeightAverage
    decay: 0.995
