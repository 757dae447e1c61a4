# The defaults of `spkmd`, which SchNetPack's wheel lacks. Times are in fs, temperatures in K and
# pressures in bar.

defaults:
  - _self_
  - calculator: savenet
  - dynamics/integrator: md
  - dynamics/thermostat: null
  - dynamics/barostat: null

simulation_dir: ???
# Of the integrator, whose work is small. The model picks its own: calculator.device and .dtype.
device: cpu
precision: 64
seed: null
overwrite: false  # SchNetPack only prints this
restart: null
load_config: null

system:
  molecule_file: ???
  load_system_state: null
  n_replicas: 1
  position_unit_input: Angstrom
  mass_unit_input: 1.0
  initializer:
    _target_: schnetpack.md.MaxwellBoltzmannInit
    temperature: 300.0
    remove_center_of_mass: true
    remove_translation: true
    remove_rotation: false

dynamics:
  n_steps: 10000
  progress: true
  thermostat: null
  barostat: null
  simulation_hooks: []

callbacks:
  hdf5:
    _target_: schnetpack.md.simulation_hooks.FileLogger
    filename: simulation.hdf5
    buffer_size: 100
    every_n_steps: 1
    precision: ${precision}
    data_streams:
      - _target_: schnetpack.md.simulation_hooks.MoleculeStream
        store_velocities: true
      - _target_: schnetpack.md.simulation_hooks.PropertyStream
  checkpoint:
    _target_: schnetpack.md.simulation_hooks.Checkpoint
    checkpoint_file: checkpoint.chk
    every_n_steps: 1000

hydra:
  job:
    chdir: true
  run:
    dir: ${simulation_dir}
