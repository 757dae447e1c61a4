_target_: schnetpack_savenet.QM9Tensors

stride: 1  # takes every so-manyth molecule
launch_dir: ${run.work_dir}
import_dir: ${run.data_dir}

num_train: 0.9
num_val: 0.03
num_test: null  # the rest

batch_size: 64
num_workers: 8  # only for transforms that cannot be cached
train_sampler_cls: null
