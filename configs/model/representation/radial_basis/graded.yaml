_target_: schnetpack_savenet.GradedRBF
n_rbf: 12
cutoff: ${globals.cutoff}
