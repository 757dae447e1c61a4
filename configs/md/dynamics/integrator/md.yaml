_target_: schnetpack.md.integrators.VelocityVerlet
time_step: 0.5
