# @package _global_
# Holds the temperature as well.

calculator:
  stress: true

dynamics:
  barostat:
    _target_: schnetpack.md.simulation_hooks.NHCBarostatIsotropic
    target_pressure: 1.0
    temperature_bath: ${system.initializer.temperature}
    time_constant: 100.0
    time_constant_barostat: 500.0
