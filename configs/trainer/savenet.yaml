# @package _global_
# For spkpredict, whose own writer fails after all the work: spkpredict trainer=savenet ...

cutoff: 1.0  # unused: the model file has it
outputdir: predictions

data:
  _target_: schnetpack_savenet.PredictionInput
  _recursive_: false
  launch_dir: ${hydra:runtime.cwd}

trainer:
  _target_: schnetpack_savenet.PredictionRunner
  batch_size: ${batch_size}
