# For force fields. Two layers with a moment of rank two beat four without. On a molecule, a
# third gains as much as 96 channels do, or moments passed between atoms, which both cost more.
defaults:
  - savenet_smooth
  - _self_

n_interactions: auto  # 2 for periodic data, and else 3
moments: true
max_degree: auto  # 6 for periodic data, and else 2
feature_bound: auto  # 3 for periodic data, and else 1
radial_basis:
  n_rbf: 16
direction_noise: 0.0
