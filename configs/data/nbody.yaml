_target_: schnetpack_savenet.NBodyData

task: es5  # or es20, g_es20, l_es20
seed: 0
horizon: 1000  # steps of 0.001
lead_in: 0  # up to so many more steps pass before a sample's input
launch_dir: ${run.work_dir}
import_dir: ${run.data_dir}

num_train: 3000
num_val: 2000
num_test: 2000

batch_size: null  # by default, what holds about atoms_per_batch
atoms_per_batch: 320
num_workers: 8  # only for transforms that cannot be cached
train_sampler_cls: null

transforms:
  - _target_: schnetpack_savenet.FullGraph
