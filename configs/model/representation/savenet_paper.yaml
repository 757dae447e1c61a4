# SaVeNet-B with Eq. 1 to the letter. For single molecules only: it refuses periodic cells, its
# energies do not add up over distant molecules, and it tells mirror images apart.
defaults:
  - savenet
  - _self_

frame: centroid
chiral: true
