"""These are covariant compositional networks (Hy, Trivedi, Pan, Anderson and Kondor, 2018)."""
