"""A trained model runs here in LAMMPS, on any number of MPI ranks.

`subdomain` computes one rank's part. `command` serves it to the `lammps` wheel, and `mliap` to a
plain `lmp`.
"""
