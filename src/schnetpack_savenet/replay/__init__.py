"""CUDA graphs: a step's kernels are recorded once, and then started by a single call."""
