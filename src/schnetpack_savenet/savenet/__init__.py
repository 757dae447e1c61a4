"""This is SaVeNet, by Aykent and Xia (NeurIPS 2023). Equation numbers are those of the paper.

    frame.py     Eq. 1      the vectors that describe a pair of atoms
    noise.py     Eq. 2      direction noise
    layer.py     Eq. 3-6    vector activation, the interaction and the atom-wise block
    moment.py, angular.py   options beyond the paper: higher degrees, for force fields
    network.py              the encoder, which puts them together
    decoder.py              the decoder for vectors

All of it is plain torch, and the fused kernels are traced from the same code. It reaches from one
atom to another only through `pairs`, in which atom j sends to atom i:

    pairs.vectors, pairs.distances      c_j - c_i, and its length
    pairs.at_sender(x)                  x[j]
    pairs.at_receiver(x)                x[i]
    pairs.sum(e, onto=x)                x[i] plus the sum of e over the pairs of i
    pairs.evaluate(f), pairs.expand(f)  f(distances), for one function and for a basis

docs/model.md lists where the code departs from the paper.
"""
