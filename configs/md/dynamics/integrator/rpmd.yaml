# Ring polymers, with one bead for each of system.n_replicas.
_target_: schnetpack.md.integrators.RingPolymer
time_step: 0.2
temperature: ${system.initializer.temperature}
