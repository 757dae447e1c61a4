# Second order.
defaults:
  - ccn
  - _self_

order: 2
n_channels: 32
n_interactions: 2
mix_gain: 0.25
