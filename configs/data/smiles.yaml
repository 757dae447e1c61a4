# CSV files with a column of SMILES and a column of targets.

_target_: schnetpack_savenet.SmilesData

datapath: ???  # one file, or [several, files]
test_datapath: null
launch_dir: ${run.work_dir}
import_dir: ${run.data_dir}

property_name: ${globals.property}
unit: null
smiles_column: null  # by default the one with "smiles" in its name
target_column: null  # by default the one named as globals.property, or the only other with numbers
by_name: false  # whether a target must be the column of its name
split_column: null  # by default the one called "split"; or none

# Counts or fractions. The rest train.
num_train: null
num_val: null  # those that the split column assigns, or a tenth
num_test: null  # those of test_datapath and the split column, or as many as validate

batch_size: 64
num_workers: 8  # only for transforms that cannot be cached
train_sampler_cls: null
