# For force fields. Two layers with a moment of rank two beat four without, in less time.
defaults:
  - savenet_smooth
  - _self_

n_interactions: 2
moments: true
max_degree: auto  # 6 for periodic data, and else 2
radial_basis:
  n_rbf: 16
direction_noise: 0.0
