_target_: schnetpack_savenet.Molecule3D

root: ${run.data_dir}/molecule3d
split: random  # or scaffold
launch_dir: ${run.work_dir}
import_dir: ${run.data_dir}

# By default the whole of each published part; a count or a fraction takes its start.
num_train: null
num_val: null
num_test: null

batch_size: 64
num_workers: 8  # only for transforms that cannot be cached
train_sampler_cls: null
