"""This is SaVeNet, by Aykent and Xia (NeurIPS 2023). Equation numbers are those of the paper.

    frame.py     Eq. 1      the vectors that describe a pair of atoms
    noise.py     Eq. 2      direction noise
    layer.py     Eq. 3-6    vector activation, the interaction and the atom-wise block
    network.py              the encoder, which puts them together
    decoder.py              the decoder for vectors

All of it is plain torch. The fused kernels are traced from the same code.
"""
