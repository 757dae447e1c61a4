_target_: schnetpack_savenet.SaVeNetMDCalculator
model_file: ???  # a run folder, or any of its model files
required_properties: []  # to record besides energy and forces, such as [dipole_moment]
stress: false
molecule_file: ${oc.select:system.molecule_file,null}  # for the charges and spins that it states
total_charge: null  # these two apply to every molecule, in place of the file's
spin_multiplicity: null
extrapolate: false
device: null
dtype: null
