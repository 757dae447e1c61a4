_target_: schnetpack.md.simulation_hooks.NHCThermostat
temperature_bath: ${system.initializer.temperature}
time_constant: 100.0
