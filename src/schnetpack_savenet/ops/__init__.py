"""The operators of a SaVeNet layer: their plain-torch definition and their fused kernels."""
