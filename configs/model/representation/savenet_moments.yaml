# For force fields. Two layers with a moment of rank two beat four without. On 200 frames of aspirin,
# a third takes 8% off the error, as do 96 channels or moments passed between atoms at a higher cost.
defaults:
  - savenet_smooth
  - _self_

n_interactions: auto  # 2 for periodic data, and else 3
moments: true
max_degree: auto  # 6 for periodic data, and else 2
radial_basis:
  n_rbf: 16
direction_noise: 0.0
