# Any files that `savenet import` reads.

_target_: schnetpack_savenet.FileData

datapath: ???  # one file, or [several, files]
test_datapath: null
launch_dir: ${run.work_dir}
import_dir: ${run.data_dir}

# Which fields hold the labels, and in which units; see `savenet import --help`.
energy_key: null
forces_key: null
stress_key: null
dipole_key: null
charge_key: null
spin_key: null
split_key: null
energy_unit: null
length_unit: null
forces_unit: null
stress_unit: null
dipole_unit: null
forces_sign: null
stress_sign: null
types: null
cell: null
checks: null
properties: null
property_unit: null
per_atom: null

# Counts or fractions. By default 5% validate, 5% test unless there is a test file, the rest train.
num_train: null
num_val: null
num_test: null

batch_size: null  # by default, what holds about atoms_per_batch
atoms_per_batch: 128
num_workers: 8  # only for transforms that cannot be cached
train_sampler_cls: null
