_target_: schnetpack_savenet.SaVeNetMDCalculator
model_file: ???  # a run folder, or any of its model files
required_properties: []  # to record besides energy and forces, such as [dipole_moment]
stress: false
total_charge: 0.0
device: null
dtype: null
