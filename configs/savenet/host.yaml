# @package _global_
# Puts this package's trainer, task and callbacks in place of SchNetPack's. Every representation
# and experiment of ours includes it; so can yours: `- /savenet/host@_global_`.

print_config: false  # true also shows all that SchNetPack and Lightning have to say

trainer:
  enable_model_summary: false
  _target_: schnetpack_savenet.Trainer
  launch_dir: ${run.work_dir}
  cache_dir: ${run.data_dir}/cache
  # Any of these three sets the length of a run, and the schedules follow it.
  max_epochs: null
  max_steps: null
  max_time: null  # DD:HH:MM:SS
  # Used when none of them is set. Direction noise lasts a quarter of the run, and a quarter of
  # SchNetPack's 100,000 epochs would never end.
  default_length:
    max_epochs: 1000

task:
  _target_: schnetpack_savenet.Task
  _recursive_: false
  _convert_: all
  architecture: ${model}
  pretrained: null  # a model to start from
  trusted: []  # classes of your own that only that model has, such as my_heads.GapHead
  teacher: auto  # for recipe=forcefield: xtb unless fine-tuning; or xtb, none, module:callable
  electronic_inputs: true  # a total charge or spin that varies in the data becomes an input
  plots: true

hydra:
  callbacks:
    run_folder:
      _target_: schnetpack_savenet.RunFolder

callbacks:
  model_checkpoint:
    _target_: schnetpack_savenet.Checkpoints
    filename: best
  ema:
    _target_: schnetpack_savenet.WeightAverage
    decay: 0.995
