# For the inputs that ParticleInputs derives.
defaults:
  - savenet_smooth
  - _self_

frame: centroid
direction_noise: 0.0  # the velocities give the vectors a start
extra_inputs: {atom_scalars: 3, atom_vectors: 4, pair_scalars: 8, pair_vectors: 1}
