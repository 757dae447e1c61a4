_target_: schnetpack.md.simulation_hooks.PILELocalThermostat
temperature_bath: ${system.initializer.temperature}
time_constant: 100.0
